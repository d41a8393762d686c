#include <ATen/DeviceAccelerator.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <torch/cuda.h>
#include <torch/nn/module.h>
#include <torch/optim/adagrad.h>
#include <torch/optim/lbfgs.h>

#include <looptap/torch/hooks.hpp>
#include <looptap/torch/trainer.hpp>

#include "torch/run/watched_run.hpp"
#include "torch/trainer/loss_log.hpp"
#include "torch/trainer/progress_bar.hpp"

namespace looptap {
namespace {

at::Device choose_device(const Run& run, const std::string& name) {
  if (name == "auto") {
    const auto gpus = std::max<int>(torch::cuda::device_count(), 0);
    if (gpus == 0) return at::kCPU;
    if (run.ranks().world_size > 1)
      return {at::kCUDA, static_cast<at::DeviceIndex>(run.ranks().local_rank % gpus)};
    const at::Device idlest(auto_device());
    return idlest.is_cuda() ? idlest : at::kCUDA;  // NVML may be missing
  }
  at::Device device = at::kCPU;
  try {
    device = at::Device(name);
  } catch (const c10::Error&) {
    throw Error("'" + name + "' is no device; use auto, cpu, cuda or cuda:N");
  }
  const auto gpus = static_cast<at::DeviceIndex>(torch::cuda::device_count());
  if (device.is_cuda() && (gpus == 0 || device.index() >= gpus)) {
    throw Error("the device '" + name + "' is not there: LibTorch sees " +
                std::to_string(torch::cuda::device_count()) + " GPUs; use auto or cpu");
  }
  return device;
}

/// Adagrad alone makes its state in its constructor, on the device that the parameters were on
/// then.
void move_state(torch::optim::Optimizer& optimizer, at::Device device) {
  for (const auto& [parameter, state] : optimizer.state()) {
    if (auto* adagrad = dynamic_cast<torch::optim::AdagradParamState*>(state.get()))
      adagrad->sum(adagrad->sum().to(device));
  }
}

/// Ends the phase by hand, so that a guard's error stops the step at once.
template <class Body>
void in_phase(Run& run, Phase phase, const Body& body) {
  Scope scope = run.phase(phase);
  body();
  scope.end();
}

/// Puts every module in evaluation mode, and then back as it was: some may have been frozen.
class EvaluationMode {
 public:
  explicit EvaluationMode(torch::nn::Module& root) {
    root.apply(
        [&](torch::nn::Module& module) { modes_.emplace_back(&module, module.is_training()); });
    root.eval();
  }
  EvaluationMode(const EvaluationMode&) = delete;
  EvaluationMode& operator=(const EvaluationMode&) = delete;
  ~EvaluationMode() {
    for (const auto& [module, training] : modes_) module->train(training);  // parents come first
  }

 private:
  std::vector<std::pair<torch::nn::Module*, bool>> modes_;
};

constexpr const char* pass_name = "trainer";

bool reached(const std::optional<std::int64_t>& limit, std::int64_t count) {
  return limit && count >= *limit;
}

}  // namespace

Trainer::Trainer(Run& run, torch::nn::Module& module, Forward forward,
                 torch::optim::Optimizer& optimizer, Criterion loss, TrainerOptions options,
                 Marks marks)
    : run_(run),
      marks_(marks),
      module_(module),
      forward_(std::move(forward)),
      optimizer_(optimizer),
      loss_(std::move(loss)),
      options_(std::move(options)),
      device_(choose_device(run, options_.device)) {
  if (options_.grad_accum < 1) throw Error("grad_accum must be at least 1");
  if (device::is_accelerator(device_) && device_.has_index())
    at::accelerator::setDeviceIndex(device_.index());
  module.to(device_);
  move_state(optimizer, device_);
  watch(run, module);
  watch(run, optimizer);
}

Trainer::~Trainer() { unwatch(run_, optimizer_); }

void Trainer::fit(const Batches& data, const FitOptions& options) {
  if (!options.epochs && !options.steps) throw Error("fit() needs a number of epochs or of steps");
  if (options.eval_every_steps < 0 || (options.eval_every_steps > 0 && !options.eval)) {
    throw Error("eval_every_steps needs data in `eval`, and cannot be negative");
  }
  ProgressBar bar(options_.progress_bar && run_.ranks().rank == 0);
  LossLog losses(run_, marks_);
  if (!module_.is_training()) module_.train();
  const Position& at = run_.position();
  run_.emit("max_duration",
            {{"epochs", options.epochs.value_or(0)}, {"steps", options.steps.value_or(0)}});
  in_phase(run_, Phase::fit, [&] {
    while (!run_.should_stop() && !reached(options.epochs, at.epoch) &&
           !reached(options.steps, at.batch)) {
      train_epoch(data, options, bar, losses);
    }
    losses.log(true);
  });
}

void Trainer::train_epoch(const Batches& data, const FitOptions& options, ProgressBar& bar,
                          LossLog& losses) {
  const Position& at = run_.position();
  const auto evaluate_if = [&](bool due) {
    if (!due || !options.eval) return;
    bar.clear();
    evaluate(*options.eval);
  };
  Epoch epoch = (run_.*marks_.epoch)(data.count);
  state::DataPasses& passes = WatchedRun::of(run_).state().passes();
  if (data.is_from_loader && (at.batch_in_epoch == 0 || passes.is_resuming(pass_name, at))) {
    passes.begin(pass_name, at, [&](std::int64_t taken) {
      if (taken > 0) data.fetch(at.epoch, taken - 1);
    });
  }
  while (data.count == 0 || at.batch_in_epoch < data.count) {
    if (run_.should_stop() || reached(options.steps, at.batch)) {
      epoch.pause();
      return;
    }
    const std::optional<Batch> batch = fetch(data, at.epoch, at.batch_in_epoch);
    if (!batch && at.batch_in_epoch == 0) throw Error("the training data has no batches");
    if (!batch) break;
    if (data.is_from_loader) passes.current(pass_name).taken = at.batch_in_epoch + 1;

    Step step = (run_.*marks_.step)();
    step.count(batch->input.size(0));
    bar.update(at, losses.add(train_batch(*batch)));
    const std::int64_t every = options.eval_every_steps;
    step.end([&] { evaluate_if(every > 0 && at.batch % every == 0); });
  }
  bar.clear();
  losses.log(true);
  epoch.end([&] { evaluate_if(options.eval_every_steps == 0); });
}

at::Tensor Trainer::train_batch(const Batch& batch) {
  at::Tensor loss;
  if (dynamic_cast<torch::optim::LBFGS*>(&optimizer_) != nullptr) {
    // It evaluates the batch several times in one step, and returns the first loss.
    in_phase(run_, Phase::optimizer,
             [&] { loss = optimizer_.step([&] { return compute_gradients(batch); }); });
  } else {
    loss = compute_gradients(batch);
    in_phase(run_, Phase::optimizer, [&] { optimizer_.step(); });
  }
  return loss;
}

at::Tensor Trainer::compute_gradients(const Batch& batch) {
  const std::int64_t size = batch.input.size(0);
  const std::int64_t parts = std::clamp<std::int64_t>(size, 1, options_.grad_accum);
  at::Tensor total;
  in_phase(run_, Phase::train_batch, [&] {
    optimizer_.zero_grad();
    for (std::int64_t part = 0; part < parts; ++part) {
      const std::int64_t begin = size * part / parts;
      const std::int64_t end = size * (part + 1) / parts;
      const auto cut = [&](const at::Tensor& all) {
        return parts > 1 && all.defined() ? all.slice(0, begin, end) : all;
      };
      state_ = {{cut(batch.input), cut(batch.target)}, {}, {}};
      run_forward();
      in_phase(run_, Phase::loss,
               [&] { state_.loss = loss_(state_.output, tap("target", state_.batch.target)); });
      // Each loss is weighted by its share of the samples, since microbatches may differ in size.
      const at::Tensor weighted =
          parts > 1 ? state_.loss * (static_cast<double>(end - begin) / static_cast<double>(size))
                    : state_.loss;
      backward(run_, weighted);
      total = total.defined() ? total + weighted.detach() : weighted.detach();
    }
  });
  return total;
}

std::map<std::string, double> Trainer::evaluate(const Batches& data) {
  std::map<std::string, Criterion> criteria = options_.metrics;
  criteria.emplace("loss", loss_);
  std::map<std::string, double> means;
  double samples = 0;
  infer(Phase::eval, data, [&] {
    const auto size = static_cast<double>(state_.batch.input.size(0));
    samples += size;
    for (const auto& [name, criterion] : criteria) {
      means[name] += size * criterion(state_.output, state_.batch.target).item<double>();
    }
  });
  for (auto& [name, mean] : means) (run_.*marks_.log)("eval/" + name, mean /= samples);
  return means;
}

at::Tensor Trainer::predict(const Batches& data) {
  std::vector<at::Tensor> outputs;
  infer(Phase::predict, data, [&] { outputs.push_back(state_.output.cpu()); });
  return at::cat(outputs);
}

void Trainer::infer(Phase phase, const Batches& data, const std::function<void()>& use_output) {
  const EvaluationMode mode(module_);
  const at::NoGradGuard no_grad;
  in_phase(run_, phase, [&] {
    for (std::int64_t index = 0; data.count == 0 || index < data.count; ++index) {
      std::optional<Batch> batch = fetch(data, 0, index);
      if (!batch && index == 0) throw Error("the data has no batches");
      if (!batch) break;
      Step step = (run_.*marks_.step)();
      state_ = {std::move(*batch), {}, {}};
      run_forward();
      use_output();
      step.end();
    }
  });
}

std::optional<Batch> Trainer::fetch(const Batches& data, std::int64_t epoch, std::int64_t index) {
  std::optional<Batch> batch;
  in_phase(run_, Phase::data, [&] {
    batch = data.fetch(epoch, index);
    if (!batch) return;
    batch->input = batch->input.to(device_);
    if (batch->target.defined()) batch->target = batch->target.to(device_);
    state_ = {*batch, {}, {}};
  });
  return batch;
}

void Trainer::run_forward() {
  in_phase(run_, Phase::forward, [&] { state_.output = forward_(state_.batch.input); });
}

}  // namespace looptap
