// Which modules a model runs, and what each costs. See docs/debugging.md.
#pragma once

#include <cstdint>
#include <looptap/torch/batches.hpp>
#include <looptap/torch/hooks.hpp>
#include <type_traits>
#include <utility>

namespace looptap {

class InferenceFunction;
struct InspectOptions;
struct Inspection;
using NamedModels = std::vector<std::pair<std::string, Model>>;

/// The arguments of one call. They are used as they are, so give them their batch dimension.
using Sample = std::vector<at::Tensor>;

/// The samples to run. They are repeated if there are fewer than iterations.
class InspectData {
 public:
  InspectData(const at::Tensor& input) : InspectData(std::vector<Sample>{{input}}) {}
  /// Each tensor is the one argument of a call.
  InspectData(const std::vector<at::Tensor>& inputs);
  InspectData(std::vector<Sample> samples) : samples_(std::move(samples)) {}
  /// The inputs of its first epoch.
  InspectData(Batches batches) : batches_(std::move(batches)) {}

 private:
  friend Inspection inspect(const InferenceFunction& callable, const NamedModels& models,
                            const InspectData& data, const InspectOptions& options);
  /// The first `most`, or all if there are fewer.
  std::vector<Sample> take(std::size_t most) const;

  std::vector<Sample> samples_;
  Batches batches_;
};

/// Any callable that takes a Sample, or else its one tensor. It may return tensors in any of the
/// forms that a forward may, or nothing.
class InferenceFunction {
 public:
  InferenceFunction() = default;
  template <class Function>
    requires(!std::is_same_v<Function, InferenceFunction>)
  InferenceFunction(Function function)
      : call_([function = std::move(function)](const Sample& sample) mutable {
          if constexpr (std::is_invocable_v<Function&, const at::Tensor&>) {
            return results(function, sample.at(0));
          } else {
            return results(function, sample);
          }
        }) {}

  explicit operator bool() const { return static_cast<bool>(call_); }
  Tensors operator()(const Sample& sample) const { return call_(sample); }

 private:
  template <class Function, class Argument>
  static Tensors results(Function& function, const Argument& argument) {
    Tensors tensors;
    if constexpr (std::is_void_v<decltype(function(argument))>) {
      function(argument);
    } else {
      detail::flatten(function(argument), "", tensors);
    }
    return tensors;
  }

  std::function<Tensors(const Sample&)> call_;
};

struct InspectOptions {
  /// What to run in place of the model's `forward`.
  InferenceFunction inference_function{};
  std::int64_t number_of_iterations = 10;
  std::int64_t warmup_iterations = 5;
  /// The model is at depth 0, and its children at 1.
  std::int64_t min_depth = 0;
  std::int64_t max_depth = 5;
  /// Also differentiates the results. Without it, gradients are off.
  bool backward = true;
};

struct InspectedModule {
  std::string path;
  std::string type;
  std::int64_t depth = 0;
  /// 0 for a container, or a module that hooks cannot see, whose children ran.
  std::int64_t calls = 0;
  // Sums over the timed iterations.
  double total_seconds = 0;  ///< forward
  double self_seconds = 0;   ///< the same, less the modules that it called
  double backward_seconds = 0;
  std::int64_t parameters = 0;  ///< elements, including its children's
  std::int64_t children = 0;
  std::vector<std::string> parameter_dtypes{};
  // Each distinct form, such as "float32[64, 10]".
  std::vector<std::string> inputs{};
  std::vector<std::string> outputs{};
};

struct Inspection {
  /// Those that ran, each before its children.
  std::vector<InspectedModule> modules;
  std::int64_t iterations = 0;
  double total_seconds = 0;
  double backward_seconds = 0;

  /// The slowest first, of those with at least this share of total_seconds.
  std::vector<InspectedModule> get_modules(double min_execution_ratio = 0,
                                           std::size_t limit = SIZE_MAX) const;
  /// The tree, as a table.
  std::string describe() const;
};

/// Inspects any callable, given the models that it uses. Weights, buffers, gradients and the random
/// number generators are left as they were.
Inspection inspect(const InferenceFunction& callable, const NamedModels& models,
                   const InspectData& data, const InspectOptions& options = {});

Inspection inspect(torch::jit::Module& model, const InspectData& data,
                   const InspectOptions& options = {});

/// `model` is a module holder or a shared_ptr. Unless its forward takes one tensor, give an
/// inference_function.
template <class Holder>
Inspection inspect(const Holder& model, const InspectData& data,
                   const InspectOptions& options = {}) {
  InferenceFunction forward;
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): a const holder has a const module
  Holder held = model;
  if constexpr (requires { held->forward(at::Tensor()); }) {
    forward = [held](const at::Tensor& input) mutable { return held->forward(input); };
  }
  return inspect(forward, {{"", *held}}, data, options);
}

}  // namespace looptap
