// A safe wrapper around LibTorch's profiler.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <unordered_map>

namespace torch::autograd::profiler {
struct ProfilerResult;
}

namespace looptap::operators {

struct KinetoOptions {
  bool shapes = false;
  bool memory = false;
  bool flops = false;
  std::int64_t max_operators = 0;
};

class KinetoResult {
 public:
  explicit KinetoResult(std::shared_ptr<torch::autograd::profiler::ProfilerResult> result)
      : result_(std::move(result)) {}

  std::size_t event_count() const;
  /// LibTorch allows only one call.
  void save(const std::filesystem::path& file) const;
  /// By each operator's "External id". LibTorch leaves these out of its file.
  std::unordered_map<std::int64_t, std::int64_t> flops() const;

 private:
  std::shared_ptr<torch::autograd::profiler::ProfilerResult> result_;
};

/// One use of the profiler, on one thread. It always stops it: exiting while it runs is a segfault.
class KinetoSession {
 public:
  /// Prepares the profiler, which is slow and so belongs in a warm-up step. Throws if a profiler is
  /// in use.
  explicit KinetoSession(KinetoOptions options);
  KinetoSession(const KinetoSession&) = delete;
  KinetoSession& operator=(const KinetoSession&) = delete;
  ~KinetoSession();

  void start();
  /// It has seen about `max_operators`, and records no more.
  bool is_full() const;
  /// Whether Kineto has given up on the GPU. Older releases never say so.
  static bool has_dropped_gpu();
  KinetoResult stop();

  /// Does LibTorch's one-time set-up now, and quietly.
  static void initialise(KinetoOptions options);
  /// Older releases see only the loop's thread and those that LibTorch itself starts.
  static bool covers_all_threads();

 private:
  class Running;

  KinetoOptions options_;
  std::shared_ptr<Running> running_;
};

}  // namespace looptap::operators
