#include <ATen/ops/ones_like.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/jit/api/module.h>
#include <torch/cuda.h>

#include <chrono>
#include <looptap/torch/inspect.hpp>
#include <set>

#include "bridge/framework.hpp"
#include "support/text/module_names.hpp"
#include "torch/hooks/module_timer.hpp"
#include "torch/tensors/generators.hpp"
#include "torch/tensors/tensor_table.hpp"

namespace looptap {
namespace {

using hooks::ModuleNode;

void add_once(std::vector<std::string>& list, std::string item) {
  constexpr std::size_t most = 8;
  if (list.size() < most && std::ranges::count(list, item) == 0) list.push_back(std::move(item));
}

std::string form_of(const Tensors& tensors) {
  std::string form;
  for (const auto& [index, tensor] : tensors) {
    form += c10::str(form.empty() ? "" : " ", dtype_name(tensor.scalar_type()), tensor.sizes());
  }
  return form;
}

/// A module may change its inputs in place.
Sample copy_of(Sample sample) {
  for (at::Tensor& input : sample) {
    if (input.defined()) input = input.clone();
  }
  return sample;
}

/// Puts the models' tensors and the generators back when it is destroyed.
class Snapshot {
 public:
  Snapshot() = default;
  Snapshot(const Snapshot&) = delete;
  Snapshot& operator=(const Snapshot&) = delete;
  ~Snapshot() {
    // Through .data, so that a graph which saved them before does not count them as changed.
    try {
      for (const auto& [tensor, copy] : copies_) tensor.variable_data().copy_(copy);
      set_generator_states(generators_);
    } catch (const std::exception& error) {
      bridge::print_error(error.what());
    }
  }

  void keep(const Tensors& tensors) {
    for (const auto& [name, tensor] : tensors) {
      copies_.emplace_back(tensor, tensor.detach().to(at::kCPU, false, /*copy=*/true));
      if (tensor.is_cuda()) gpus.insert(tensor.get_device());
    }
  }

  std::set<std::int64_t> gpus;

 private:
  Tensors generators_ = generator_states();
  std::vector<std::pair<at::Tensor, at::Tensor>> copies_;
};

/// Reads the time once the GPUs have done what they were given.
struct DeviceClock {
  const std::set<std::int64_t>* gpus;

  double seconds() const {
    for (const std::int64_t gpu : *gpus) torch::cuda::synchronize(gpu);
    const auto now = std::chrono::steady_clock::now().time_since_epoch();
    return std::chrono::duration<double>(now).count();
  }
};

class Inspector final : public hooks::ModuleTimer {
 public:
  Inspector(Model model, std::string name, std::int64_t max_depth, DeviceClock clock)
      : ModuleTimer(std::make_shared<hooks::ModuleTree>(model), {}, true),
        name_(std::move(name)),
        clock_(clock),
        rows_(tree().nodes().size()) {
    for (const ModuleNode& node : tree().nodes())
      chosen_[node.index] = node.depth <= max_depth ? 1 : 0;
  }

  void forget() { std::ranges::fill(rows_, InspectedModule{}); }

  /// `is_alone` means that the inspected function only calls this model.
  void add_rows(Inspection& inspection, std::int64_t min_depth, bool is_alone) {
    if (InspectedModule& root = rows_.front(); is_alone && root.calls == 0) {
      root.calls = inspection.iterations;
      root.total_seconds = inspection.total_seconds;
      root.self_seconds += inspection.total_seconds;
      root.backward_seconds = inspection.backward_seconds;
    }
    const auto ran = [&](const ModuleNode* node) { return node->has_fired.load(); };
    for (const ModuleNode& node : tree().nodes()) {
      InspectedModule row = rows_[node.index];
      const bool is_shown = row.calls > 0 || std::ranges::any_of(node.descendants, ran);
      if (!is_shown || !is_chosen(node) || node.depth < min_depth) continue;
      if (row.calls == 0) row.self_seconds = 0;
      row.path = join_path(name_, node.path);
      row.type = node.type;
      row.depth = node.depth;
      row.children = node.children;
      count_parameters(node, row);
      inspection.modules.push_back(std::move(row));
    }
  }

 private:
  hooks::Timing start(const hooks::TimedCall& call, bool is_backward) override {
    if (!is_chosen(*call.node)) return {};
    const hooks::TimedCall* outer = call.outer.get();
    while (outer != nullptr && !is_chosen(*outer->node)) outer = outer->outer.get();
    InspectedModule* row = &rows_[call.node->index];
    InspectedModule* caller = outer != nullptr ? &rows_[outer->node->index] : rows_.data();
    if (outer == nullptr && row == caller) caller = nullptr;
    const auto stop = [=, this, begin = clock_.seconds()](void*) {
      const double took = clock_.seconds() - begin;
      const std::scoped_lock lock(rows_mutex_);
      (is_backward ? row->backward_seconds : row->total_seconds) += took;
      if (is_backward) return;
      row->self_seconds += took;
      if (caller != nullptr) caller->self_seconds -= took;
    };
    return {.stopwatch = std::shared_ptr<void>(nullptr, stop)};
  }

  void on_call(const hooks::Frame& frame, const Tensors& outputs) override {
    const std::scoped_lock lock(rows_mutex_);
    InspectedModule& row = rows_[frame.node->index];
    ++row.calls;
    add_once(row.inputs, form_of(frame.inputs));
    add_once(row.outputs, form_of(outputs));
  }

  void count_parameters(const ModuleNode& node, InspectedModule& row) const {
    std::unordered_set<const void*> seen;
    const auto count = [&](const ModuleNode* part) {
      for (const auto& [name, tensor] : living(part->parameters)) {
        if (seen.insert(tensor.unsafeGetTensorImpl()).second) row.parameters += tensor.numel();
        add_once(row.parameter_dtypes, dtype_name(tensor.scalar_type()));
      }
    };
    count(&node);
    std::ranges::for_each(node.descendants, count);
    std::ranges::sort(row.parameter_dtypes);
  }

  std::string name_;
  DeviceClock clock_;
  std::mutex rows_mutex_;
  std::vector<InspectedModule> rows_;
};

/// Unlike backward(), it leaves each .grad alone.
void differentiate(const Tensors& results, const std::vector<at::Tensor>& parameters) {
  std::vector<at::Tensor> outputs;
  std::vector<at::Tensor> seeds;
  for (const auto& [index, result] : results) {
    if (!result.requires_grad()) continue;
    outputs.push_back(result);
    seeds.push_back(at::ones_like(result));
  }
  if (outputs.empty() || parameters.empty()) return;
  torch::autograd::grad(outputs, parameters, seeds, false, false, /*allow_unused=*/true);
}

void check_options(const InspectOptions& options) {
  if (options.number_of_iterations < 1) throw Error("number_of_iterations must be at least 1");
  if (options.warmup_iterations < 0) throw Error("warmup_iterations cannot be negative");
  if (options.min_depth < 0 || options.max_depth < options.min_depth) {
    throw Error("min_depth must lie between 0 and max_depth");
  }
}

}  // namespace

InspectData::InspectData(const std::vector<at::Tensor>& inputs) {
  samples_.reserve(inputs.size());
  for (const at::Tensor& input : inputs) samples_.push_back({input});
}

std::vector<Sample> InspectData::take(std::size_t most) const {
  std::vector<Sample> samples(samples_.begin(), samples_.begin() + std::min(most, samples_.size()));
  if (batches_.count > 0) most = std::min(most, static_cast<std::size_t>(batches_.count));
  while (batches_.fetch && samples.size() < most) {
    const std::optional<Batch> batch = batches_.fetch(0, std::ssize(samples));
    if (!batch) break;
    samples.push_back({batch->input});
  }
  return samples;
}

Inspection inspect(const InferenceFunction& callable, const NamedModels& models,
                   const InspectData& data, const InspectOptions& options) {
  check_options(options);
  const InferenceFunction& function =
      options.inference_function ? options.inference_function : callable;
  if (!function)
    throw Error("the model's forward does not take one tensor; give an inference_function");

  Snapshot snapshot;
  const DeviceClock clock{&snapshot.gpus};
  const std::vector<Sample> samples =
      data.take(std::max(options.number_of_iterations, options.warmup_iterations));
  if (samples.empty()) throw Error("there are no samples to inspect with");

  std::vector<std::shared_ptr<Inspector>> inspectors;
  std::vector<HookHandle> handles;
  std::vector<at::Tensor> trainable;
  for (const auto& [name, model] : models) {
    inspectors.push_back(std::make_shared<Inspector>(model, name, options.max_depth, clock));
    handles.push_back(inspectors.back()->attach_for_user());
    const hooks::ModelState state = inspectors.back()->tree().state();
    snapshot.keep(state.parameters);
    snapshot.keep(state.buffers);
    for (const auto& [path, tensor] : state.parameters) {
      if (tensor.requires_grad()) trainable.push_back(tensor);
    }
  }

  const at::AutoGradMode gradients(options.backward);
  Inspection inspection;
  for (const std::int64_t iterations : {options.warmup_iterations, options.number_of_iterations}) {
    inspection = {{}, iterations};
    for (const auto& inspector : inspectors) inspector->forget();
    for (std::int64_t i = 0; i < iterations; ++i) {
      const Sample sample = copy_of(samples[i % samples.size()]);
      const double begin = clock.seconds();
      const Tensors results = function(sample);
      const double middle = clock.seconds();
      inspection.total_seconds += middle - begin;
      if (options.backward) {
        differentiate(results, trainable);
        inspection.backward_seconds += clock.seconds() - middle;
      }
      for (const auto& inspector : inspectors) inspector->drop_inferred_calls();
    }
  }
  for (const auto& inspector : inspectors) {
    inspector->add_rows(inspection, options.min_depth,
                        models.size() == 1 && models[0].first.empty());
  }
  return inspection;
}

Inspection inspect(torch::jit::Module& model, const InspectData& data,
                   const InspectOptions& options) {
  // An inference_function holds the caller's handle, which must then be the one with the taps.
  torch::jit::Module copy = model;
  torch::jit::Module& tapped = options.inference_function ? model : copy;
  const auto forward = [&tapped](const Sample& sample) {
    return tapped.forward({sample.begin(), sample.end()});
  };
  return inspect(forward, {{"", tapped}}, data, options);
}

}  // namespace looptap
