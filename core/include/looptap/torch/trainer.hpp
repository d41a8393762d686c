// A ready loop for supervised training. It uses only what Run offers to any loop.
#pragma once

#include <looptap/torch/batches.hpp>
#include <looptap/torch/watch.hpp>
#include <map>
#include <string>

namespace looptap {

/// The mean over a batch's samples, as a tensor of one element.
using Criterion = std::function<at::Tensor(const at::Tensor& output, const at::Tensor& target)>;

struct TrainerOptions {
  /// "cpu", "cuda", "cuda:1" and so on; "auto" is auto_device(), or for several ranks a GPU each.
  std::string device = "auto";
  /// Splits each batch into this many microbatches, and accumulates their gradients.
  std::int64_t grad_accum = 1;
  /// What evaluation reports beside the loss.
  std::map<std::string, Criterion> metrics{};
  /// It is drawn only if standard error is a terminal.
  bool progress_bar = true;
};

struct FitOptions {
  // Training ends when the run's position reaches either of these, so a second fit, or one after a
  // resume, does only what is left. Set at least one.
  std::optional<std::int64_t> epochs{};
  std::optional<std::int64_t> steps{};
  /// Evaluated after each epoch, or else every `eval_every_steps` steps.
  std::optional<Batches> eval{};
  std::int64_t eval_every_steps = 0;
};

class Trainer {
 public:
  /// The tensors of the current microbatch, for callbacks. Each is set before its `after_` event.
  struct State {
    Batch batch;
    at::Tensor output;
    at::Tensor loss;
  };

  /// `model` is a module holder or a shared_ptr, with `forward(Tensor)`. It is moved to the device,
  /// and watched. The run and the optimizer must outlive the trainer.
  template <class Holder>
  // NOLINTNEXTLINE(performance-unnecessary-value-param): a const holder has a const module
  Trainer(Run& run, Holder model, torch::optim::Optimizer& optimizer, Criterion loss,
          TrainerOptions options = {})
      : Trainer(run, *model,
                [model](const at::Tensor& input) mutable -> at::Tensor {
                  return model->forward(input);
                },
                optimizer, std::move(loss), std::move(options),
                {&Run::epoch, &Run::step, &Run::log}) {}

  Trainer(const Trainer&) = delete;
  Trainer& operator=(const Trainer&) = delete;
  ~Trainer();

  /// Logs "loss" at each step; on an accelerator, once it has arrived, so that no step waits.
  /// Returns early if the run is asked to stop.
  void fit(const Batches& data, const FitOptions& options);
  /// The means of "loss" and the metrics over all samples. Logs them too, as "eval/loss" and so on.
  std::map<std::string, double> evaluate(const Batches& data);
  /// The outputs for all samples, on the CPU.
  at::Tensor predict(const Batches& data);

  const State& state() const { return state_; }
  at::Device device() const { return device_; }

 private:
  using Forward = std::function<at::Tensor(const at::Tensor&)>;
  /// looptap infers less for a program whose file refers to these. So only a program that makes a
  /// Trainer refers to them, and looptap's own library does not.
  struct Marks {
    decltype(&Run::epoch) epoch;
    decltype(&Run::step) step;
    decltype(&Run::log) log;
  };
  Trainer(Run& run, torch::nn::Module& module, Forward forward, torch::optim::Optimizer& optimizer,
          Criterion loss, TrainerOptions options, Marks marks);

  class LossLog;
  class ProgressBar;
  void train_epoch(const Batches& data, const FitOptions& options, ProgressBar& bar,
                   LossLog& losses);
  at::Tensor train_batch(const Batch& batch);
  at::Tensor compute_gradients(const Batch& batch);
  void infer(Phase phase, const Batches& data, const std::function<void()>& use_output);
  std::optional<Batch> fetch(const Batches& data, std::int64_t epoch, std::int64_t index);
  void run_forward();

  Run& run_;
  Marks marks_;
  torch::nn::Module& module_;
  Forward forward_;
  torch::optim::Optimizer& optimizer_;
  Criterion loss_;
  TrainerOptions options_;
  at::Device device_;
  State state_;
};

}  // namespace looptap
