#include "torch/preload/inferred_loop.hpp"

#include <torch/nn/module.h>

#include <algorithm>

#include "torch/watch/watch_list.hpp"

namespace looptap::preload {
namespace {

bool holds(const hooks::ModuleTree& model, const at::Tensor& parameter) {
  return std::ranges::any_of(model.nodes(), [&](const hooks::ModuleNode& node) {
    return std::ranges::any_of(
        node.parameters, [&](const IndexedTensor& own) { return own.tensor.is_same(parameter); });
  });
}

}  // namespace

void InferredLoop::see_model(torch::nn::Module& module) {
  constexpr std::size_t most_candidates = 16;  // each keeps its tensors alive
  const std::scoped_lock lock(mutex_);
  const auto is_known = [&](const auto& model) { return model->find(&module) != nullptr; };
  if (is_closed_ || std::ranges::any_of(models_, is_known)) return;
  if (candidates_.size() >= most_candidates) candidates_.clear();
  // A loop may ask at each step for those of a model that it never optimises.
  if (loop_thread_ != std::thread::id() && candidates_.contains(&module) &&
      candidates_[&module]->find(&module) != nullptr)
    return;
  candidates_[&module] = std::make_shared<const hooks::ModuleTree>(module);
}

void InferredLoop::see_parameters(const torch::optim::Optimizer& optimizer, bool is_new,
                                  const std::vector<at::Tensor>& parameters) {
  const std::scoped_lock lock(mutex_);
  if (is_new) optimizers_[&optimizer] = optimizers_made_++;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const auto has_it = [&](const auto& model) { return holds(*model, parameters[i]); };
    if (std::ranges::any_of(models_, has_it)) continue;
    std::shared_ptr<const hooks::ModuleTree> largest;
    for (const auto& [root, model] : candidates_) {
      if (has_it(model) && (!largest || model->nodes().size() > largest->nodes().size()))
        largest = model;
    }
    if (largest) {
      models_.push_back(largest);
    } else if (parameters[i].defined()) {
      loose_parameters_.push_back(
          {c10::str("optimizer", optimizers_[&optimizer], ".", i), parameters[i]});
    }
  }
}

void InferredLoop::watch_new() {
  const std::scoped_lock lock(mutex_);
  if (watched_models_ < models_.size()) candidates_.clear();
  for (; watched_models_ < models_.size(); ++watched_models_)
    WatchList::of(run_).add(run_, models_[watched_models_], "");
  for (const auto& [name, tensor] : std::exchange(loose_parameters_, {})) watch(run_, tensor, name);
}

bool InferredLoop::ensure_step() {
  std::thread::id owner;
  if (is_closed_ || (!loop_thread_.compare_exchange_strong(owner, std::this_thread::get_id()) &&
                     owner != std::this_thread::get_id()))
    return false;
  if (step_) return true;
  watch_new();
  try {
    step_.emplace(run_.step());
  } catch (const ConfigError& error) {  // the program expects no such exception
    std::fprintf(stderr, "%s\n", error.what());
    abandon();
    std::exit(2);
  }
  return true;
}

void InferredLoop::before_forward(const torch::nn::Module& module) {
  if (!at::GradMode::is_enabled() || !module.is_training() ||
      (loop_thread_ == std::this_thread::get_id() && step_))
    return;
  std::unique_lock lock(mutex_);
  const bool is_trained = std::ranges::any_of(
      models_, [&](const auto& model) { return model->find(&module) != nullptr; });
  lock.unlock();
  if (is_trained) ensure_step();
}

void InferredLoop::in_phase(Phase phase, const std::function<void()>& body) {
  /// While an exception is on its way, ending the step marks it as aborted.
  struct EndsStepOnFailure {
    std::optional<Step>& step;
    bool has_succeeded = false;
    ~EndsStepOnFailure() {
      if (!has_succeeded) step.reset();
    }
  } guard{step_};
  Scope scope = run_.phase(phase);
  body();
  scope.end();
  guard.has_succeeded = true;
}

void InferredLoop::backward(const at::Tensor& loss, const std::function<void()>& real) {
  if (!ensure_step() || depth_ > 0) {
    real();
    return;
  }
  const std::unique_ptr<int, void (*)(int*)> nested(&++depth_, [](int* depth) { --*depth; });
  in_phase(Phase::backward, [&] {
    // Reading it from a GPU would make the program wait where it did not.
    if (loss.is_cpu() && loss.numel() == 1 && loss.is_floating_point())
      run_.log("loss", loss.item<double>());
    WatchList::of(run_).show(LOOPTAP_ON_LOSS, "", loss);
    real();
  });
}

bool InferredLoop::ends_step(std::int64_t optimizer) {
  constexpr std::int64_t updates_before_giving_up = 100;
  if (const std::optional<std::int64_t> chosen = bridge::of(run_).settings().step_optimizer)
    return optimizer == *chosen;
  if (optimizer == optimizers_made_ - 1) stand_in_.reset();
  if (++updates_in_step_ > updates_before_giving_up) stand_in_ = optimizer;
  return optimizer == stand_in_.value_or(optimizers_made_ - 1);
}

void InferredLoop::step(const torch::optim::Optimizer& optimizer,
                        const std::function<void()>& real) {
  if (!ensure_step()) {
    real();
    return;
  }
  in_phase(Phase::optimizer, real);
  std::unique_lock lock(mutex_);
  const auto known = optimizers_.find(&optimizer);
  if (!ends_step(known != optimizers_.end() ? known->second : optimizers_made_ - 1) || !step_)
    return;
  updates_in_step_ = 0;
  lock.unlock();
  Step ending = std::move(*step_);
  step_.reset();
  ending.end();
}

std::string InferredLoop::summary() const {
  const std::int64_t steps = run_.position().batch;
  const std::int64_t chosen =
      bridge::of(run_).settings().step_optimizer.value_or(stand_in_.value_or(optimizers_made_ - 1));
  std::string text =
      c10::str("saw ", steps, " steps and ", models_.size(),
               models_.size() == 1 ? " model" : " models", " from outside the program.");
  if (optimizers_made_ > 1 || chosen > 0) {
    text += c10::str(" It made ", optimizers_made_, " optimizers, and number ", chosen,
                     " ended each step; 'step_optimizer' picks another, from 0.");
  }
  if (steps == 0)
    text += " Steps come from step() of LibTorch's own optimizers, and none was called.";
  return text +
         "\nNot seen in this way: epochs, metrics other than a loss on the CPU, the forward of "
         "your own module classes, "
         "TorchScript modules, and models that no optimizer updates. Loading data and evaluation "
         "both count as event/dataloader.";
}

void InferredLoop::close() noexcept {
  if (is_closed_.exchange(true)) return;
  try {
    bridge::of(run_).discard_step();  // such as a forward pass after the last update
    if (!bridge::of(run_).settings().is_idle) bridge::of(run_).log(LogLevel::info, summary());
    run_.close();
  } catch (const std::exception& error) {
    bridge::print_error(error.what());
  }
}

void InferredLoop::abandon() noexcept {
  if (loop_thread_ == std::this_thread::get_id() && !is_closed_.exchange(true))
    bridge::of(run_).abandon();
}

}  // namespace looptap::preload
