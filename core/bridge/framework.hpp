// What the core, which links no LibTorch, asks of the code that does. run_bridge.hpp has the other
// direction.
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

#include "bridge/state.hpp"

namespace looptap {
class Run;
}

namespace looptap::bridge {

/// One callback's subscription to the tensors that pass through modules.
struct TensorHook {
  std::uint32_t moments = 0;
  std::vector<std::string> patterns;
  /// The file, line and option of the patterns, with which an error about them begins.
  std::string where;
  /// The LOOPTAP_CALL_ kinds that its plugin has chosen. For the loop's thread.
  std::shared_ptr<const std::uint32_t> calls;
  std::atomic<bool> is_on{true};
  /// Like `is_on`, but also between the steps that lead up to one of its own, where data is made.
  std::atomic<bool> is_tracing{false};
  /// Runs work that is done for the hook, so that its time is charged to looptap and to no module.
  std::function<void(const std::function<void()>&)> as_own_time;
  /// What it throws comes out of the forward or backward pass.
  std::function<void(const looptap_tensor_event&)> deliver;

  bool wants(std::uint32_t moment) const {
    return (moments & moment) != 0 && is_on.load(std::memory_order_relaxed);
  }
};

/// What looptap::watch was given for one run. It belongs to the loop's thread.
class Watched {
 public:
  virtual ~Watched() = default;

  /// Valid until the next call of any function here, or of watch.
  virtual std::span<const looptap_parameter> parameters() = 0;
  virtual std::span<const looptap_parameter> buffers() = 0;
  virtual void add_hook(std::shared_ptr<TensorHook> hook) = 0;
  /// Why these module patterns do not fit the watched models, or "".
  virtual std::string pattern_problem(const std::vector<std::string>& patterns) const = 0;
  /// Before a step: if the program has watched nothing, watches what it is seen to train.
  virtual void watch_inferred() = 0;
  /// Called as a training or evaluation step begins.
  virtual void begin_step() = 0;
  /// Comes before end_step for a training step that has finished, while the hooks are still on.
  virtual void end_training_step() = 0;
  virtual void end_step() = 0;
  virtual void set_light(bool is_light) = 0;
  /// Where light steps keep the position's `batch`, for other threads to read.
  virtual std::atomic<std::int64_t>& light_batch() = 0;
  /// In place of the three functions above, unless the binding has begun or ended the step as a
  /// usual one. Each returns whether it has a wish for full steps.
  virtual bool begin_light_step() = 0;
  virtual bool end_light_step() = 0;
  /// Why no step can be light just now, or "". It completes "no step is light, since".
  virtual std::string obstacle_to_light_steps() const = 0;
  /// Whether it has met a new model or a fault, which the next steps must show in full.
  virtual bool take_wish_for_full_steps() = 0;

  // Each returns what the user should know, or "". Steps may still end in the first.
  virtual std::string end_loop(bool has_finished) = 0;
  virtual std::string close() = 0;

  virtual State& state() = 0;
  /// As in LOOPTAP_STATE.
  virtual void mark_generators() = 0;
};

struct LibTorch {
  /// The program's LOOPTAP_LIBTORCH.
  const char* extension_id;
  /// The functions that take a host are null; the core fills them in.
  const looptap_tensors* tensors;
  const looptap_memory* memory;
  const looptap_operators* operators;
  const looptap_settings* settings;
  std::unique_ptr<Watched> (*make_watched)();
  /// Begins to infer what the loop of a run does. Called once, unless the run is idle or told not
  /// to.
  void (*infer_loop)(Run& run);
  /// Determinism stays on until the result is destroyed.
  std::shared_ptr<void> (*enable_determinism)();
  void (*set_seed)(std::uint64_t seed);
  std::uint64_t (*seed)();
  double (*read_note)(const char* file, const char* name);
  /// "" if the checkpoint has no such text.
  std::string (*read_text_note)(const char* file, const char* name);
  /// Why a checkpoint is damaged, or "". Throws if it cannot be read.
  std::string (*find_damage)(const std::filesystem::path& file);
};

/// `libtorch` must be static.
LOOPTAP_API void declare(const LibTorch& libtorch) noexcept;
/// Null in a program that has declared none.
const LibTorch* program_libtorch();

/// Prints an error of the hooks that work without a run.
LOOPTAP_API void print_error(std::string_view message);

}  // namespace looptap::bridge
