// The debugging tools, for use in code. They need no run and no config. See docs/debugging.md.
#pragma once

#include <cstdint>
#include <filesystem>
#include <looptap/torch/hooks.hpp>
#include <optional>
#include <string>

namespace looptap {

/// Names the first module to make a NaN or an infinity, forward or backward, on standard error.
/// With `raise_exception`, that forward or backward pass throws Error instead.
HookHandle register_nan_hooks(Model model, bool raise_exception = false,
                              const ModuleFilter& filter = {});

/// Prints each call's shapes, and unless `print_shape_only` its values, on standard output.
HookHandle register_print_forward_hooks(Model model, bool print_shape_only = false,
                                        const ModuleFilter& filter = {});

/// Makes LibTorch choose deterministic algorithms, and puts each setting back when it is destroyed.
/// The settings belong to the whole process. It sets no seed.
class [[nodiscard]] DeterminismGuard {
 public:
  DeterminismGuard();
  DeterminismGuard(const DeterminismGuard&) = delete;
  DeterminismGuard& operator=(const DeterminismGuard&) = delete;
  ~DeterminismGuard();

 private:
  bool cudnn_deterministic_;
  bool cudnn_benchmark_;
  bool algorithms_;
  bool warn_only_;
  std::optional<std::string> cublas_workspace_;
};

struct DumpOptions {
  /// Steps in each file. Without it, a file ends at flush(), or when `max_memory` is reached.
  std::optional<std::int64_t> buffer_steps{};
  /// Bytes that may wait to be written. Past them, the loop waits.
  std::int64_t max_memory = std::int64_t{1} << 30;
  /// Removes the dumps that are in the folder, which are otherwise an error.
  bool overwrite = false;
  ModuleFilter filter{};
};

/// Saves each module's outputs and gradients as `dumps_{i}.npz`. One stretch from enabling to
/// disabling is one step.
class DumpContext {
 public:
  /// Collects for as long as it lives.
  class [[nodiscard]] Scope {
   public:
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { context_.disable_collection(); }

   private:
    friend class DumpContext;
    explicit Scope(DumpContext& context) : context_(context) { context.enable_collection(); }
    DumpContext& context_;
  };

  /// Makes the folder, and throws Error if it cannot or may not write there.
  DumpContext(const std::filesystem::path& outdir, Model model, const DumpOptions& options = {});
  DumpContext(const DumpContext&) = delete;
  DumpContext& operator=(const DumpContext&) = delete;
  /// Flushes, printing the error that flush() would throw.
  ~DumpContext();

  /// Hooks this model, and unhooks the previous one. Call it again after adding modules.
  void setup_hooks(Model model);
  /// Throws Error if an earlier file could not be written.
  void enable_collection();
  void disable_collection() noexcept;
  /// Returns when all that was collected is on disk. Throws Error.
  void flush();

  Scope scope() { return Scope(*this); }
  /// A callable that calls `function` inside a scope. The context must outlive it.
  template <class Function>
  auto wrap(Function function) {
    return [this, function = std::move(function)](auto&&... args) mutable -> decltype(auto) {
      const Scope collecting = scope();
      return function(std::forward<decltype(args)>(args)...);
    };
  }

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace looptap
