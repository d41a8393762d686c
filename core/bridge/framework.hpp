// What the core, which links no LibTorch, and looptap::torch know of each other.
#pragma once

#include <looptap/abi.h>

#include <atomic>
#include <filesystem>
#include <functional>
#include <looptap/run/error.hpp>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace looptap {
class Run;
}

namespace looptap::link {

/// One listener's wish to see tensors.
struct TensorHook {
  std::uint32_t moments = 0;
  std::vector<std::string> patterns;
  /// Starts an error about the patterns: the file, the line and the option.
  std::string where;
  std::atomic<bool> is_on{true};
  /// What it throws comes out of the forward or backward pass.
  std::function<void(const looptap_tensor_event&)> deliver;

  bool wants(std::uint32_t moment) const {
    return (moments & moment) != 0 && is_on.load(std::memory_order_relaxed);
  }
};

struct Resumed {
  looptap_position position;
  std::string note;  // what the user should know, or ""
};

/// What looptap::watch was given for one run. It belongs to the loop's thread.
class Watched {
 public:
  virtual ~Watched() = default;

  /// Valid until the next call of any function here, or of watch.
  virtual std::span<const looptap_parameter> parameters() = 0;
  virtual void add_hook(std::shared_ptr<TensorHook> hook) = 0;
  /// Throws ConfigError if a pattern of a hook that is new since the last call matches nothing.
  virtual void check_hooks() = 0;
  /// A training or evaluation step.
  virtual void begin_step() = 0;
  virtual void end_step() = 0;
  /// Returns what the user should know, or "".
  virtual std::string close() = 0;

  // As LOOPTAP_STATE has them, but they throw Error.
  virtual void check_state() = 0;
  virtual void save(const std::filesystem::path& file, const looptap_position& position,
                    std::int64_t rank, const looptap_save_options& options) = 0;
  virtual Resumed restore(const std::filesystem::path& file, std::int64_t rank) = 0;
  virtual void mark_generators() = 0;
};

struct LibTorch {
  /// The program's LOOPTAP_LIBTORCH.
  const char* extension_id;
  /// Without the functions that take a host.
  const looptap_tensors* tensors;
  std::unique_ptr<Watched> (*make_watched)();
  /// Until the result is destroyed.
  std::shared_ptr<void> (*enable_determinism)();
  void (*set_seed)(std::uint64_t seed);
  std::uint64_t (*seed)();
  double (*read_note)(const char* file, const char* name);
};

/// `libtorch` must be static.
LOOPTAP_API void declare(const LibTorch& libtorch) noexcept;
/// Null in a program that has declared none.
const LibTorch* program_libtorch();

class LOOPTAP_API Access {
 public:
  static Watched& watched(Run& run);
  static bool wants_module_spans(const Run& run);
  /// Whether nothing will ever look at its models.
  static bool is_idle(const Run& run);
  /// Now; or inside a step, once it has ended well.
  static void between_steps(Run& run, std::function<void()> action);
  /// As one of looptap's own messages.
  static void tell(Run& run, std::string_view message);
  static void discard_step(Run& run);
  /// Closes it as an exception would have, and throws nothing.
  static void abandon(Run& run) noexcept;
  static std::optional<std::int64_t> step_optimizer(const Run& run);
  static void restore(Run& run, const std::function<Resumed()>& load);
};

/// For the tools that work without a run.
LOOPTAP_API void print_error(std::string_view message);

}  // namespace looptap::link
