// A safe wrapper around LibTorch's profiler.
#pragma once

#include <looptap/abi.h>
#include <torch/csrc/autograd/profiler_kineto.h>

#include <thread>

namespace looptap::operators {

using KinetoOptions = looptap_profile_options;
using KinetoResult = torch::autograd::profiler::ProfilerResult;

/// LibTorch allows only one call for each result.
void save(KinetoResult& result, const char* file);

/// One use of the profiler, on one thread. It always stops it: exiting while it runs is a segfault.
/// The program's own profiler takes its place at any time, and then start() and stop() throw.
class KinetoSession {
 public:
  /// Prepares the profiler, which is slow and so belongs in a warm-up step. Throws if a profiler is
  /// in use.
  explicit KinetoSession(KinetoOptions options);
  KinetoSession(const KinetoSession&) = delete;
  KinetoSession& operator=(const KinetoSession&) = delete;
  ~KinetoSession();

  void start();
  /// Gives way now if another thread is waiting for that. Call it often.
  void poll();
  /// It has seen about `max_operators`, and records no more.
  bool is_full() const;
  /// Whether Kineto has given up on the GPU. Older releases never say so.
  static bool has_dropped_gpu();
  std::shared_ptr<KinetoResult> stop();

  /// Does LibTorch's one-time set-up now, and quietly, unless a profiler is in use.
  static void initialise(KinetoOptions options);
  /// Older releases see only the loop's thread and those that LibTorch itself starts.
  static bool covers_all_threads();

  /// The program is about to prepare or start its profiler, on any thread. Ends the session that is
  /// under way, and, if it `needs_kineto`, allows no other until that has started and stopped.
  static void give_way(bool needs_kineto);
  /// The program's profiler starts, and runs for as long as `state` lives.
  static void see_start(const std::shared_ptr<torch::profiler::impl::ProfilerStateBase>& state);

 private:
  class Running;

  Running& running();
  void end();

  KinetoOptions options_;
  std::thread::id thread_ = std::this_thread::get_id();
  bool has_given_way_ = false;
  std::shared_ptr<Running> running_;
};

}  // namespace looptap::operators
