// Saving and restoring all that a run watches. See docs/checkpoints.md. Failures throw Error.
#pragma once

#include <ATen/core/ivalue.h>

#include <filesystem>
#include <looptap/torch/watch.hpp>
#include <optional>
#include <type_traits>

namespace looptap {

/// Adds state of your own to checkpoints: numbers, text and tensors, in lists, tuples and dicts.
/// Lists and dicts come back as generic ones.
void watch_state(Run& run, const std::string& name, std::function<c10::IValue()> save,
                 std::function<void(const c10::IValue&)> restore);

/// The same for one variable, which must last until the last checkpoint.
template <class T>
  requires std::is_arithmetic_v<T> || std::is_same_v<T, std::string>
void watch_state(Run& run, const std::string& name, T& variable) {
  using Whole = std::conditional_t<std::is_same_v<T, bool>, bool, std::int64_t>;
  using Stored = std::conditional_t<std::is_integral_v<T>, Whole,
                                    std::conditional_t<std::is_floating_point_v<T>, double, T>>;
  watch_state(
      run, name, [&variable] { return c10::IValue(static_cast<Stored>(variable)); },
      [&variable](const c10::IValue& saved) { variable = static_cast<T>(saved.to<Stored>()); });
}

// Inside a step, these two take effect when it ends, so that the saved position matches the
// weights.

/// Asks the config's `checkpoint` plugin, if there is one, to save.
void request_checkpoint(Run& run, bool is_best = false);
/// Saves to a file of your choice, with no plugin.
void save_checkpoint(Run& run, const std::filesystem::path& file);

/// Restores all that the run watches, the random number generators and the position, and returns
/// the file's dict. If a tensor does not fit, it changes nothing. Call it outside epochs and steps.
c10::IValue restore_checkpoint(Run& run, const std::filesystem::path& file);

// The files of the `checkpoint` plugin in a folder, such as `run.folder()`.
std::optional<std::filesystem::path> latest_checkpoint(const std::filesystem::path& folder);
std::optional<std::filesystem::path> best_checkpoint(const std::filesystem::path& folder);

/// What looptap or `torch.save` wrote, on the CPU. It runs no code from the file.
c10::IValue read_checkpoint(const std::filesystem::path& file);

/// Loads a state dict, or a checkpoint's "model". Names and shapes must match exactly.
void load_state_dict(Model model, const std::filesystem::path& file);

}  // namespace looptap
