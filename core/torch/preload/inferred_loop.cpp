#include "torch/preload/inferred_loop.hpp"

#include <torch/nn/module.h>
#include <torch/optim/optimizer.h>

#include <algorithm>

#include "torch/preload/optimizer_life.hpp"
#include "torch/watch/watch_list.hpp"

namespace looptap::preload {
namespace {

bool holds(const hooks::ModuleTree& model, const at::Tensor& parameter) {
  return std::ranges::any_of(model.nodes(), [&](const hooks::ModuleNode& node) {
    return std::ranges::any_of(node.parameters, [&](const WeakTensor& own) {
      return own.address() == parameter.unsafeGetTensorImpl();
    });
  });
}

}  // namespace

InferredLoop::InferredLoop(const Config& config) : run_(config) {
  WatchList::of(run_).follow_inferred_loop();
  bridge::of(run_).close_at_exit_with([this] { close(); });
}

void InferredLoop::see_model(torch::nn::Module& module) {
  constexpr std::size_t most_candidates = 64;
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
  if (is_new) optimizers_[&optimizer.defaults()] = optimizers_made_++;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const auto has_it = [&](const auto& model) { return holds(*model, parameters[i]); };
    if (std::ranges::any_of(models_, has_it)) continue;
    std::shared_ptr<const hooks::ModuleTree> largest;
    for (const auto& [root, model] : candidates_) {
      if (has_it(model) && (!largest || model->nodes().size() > largest->nodes().size()))
        largest = model;
    }
    if (largest) {
      std::erase_if(models_, [](const auto& model) { return model->is_gone(); });
      models_.push_back(largest);
      unwatched_models_.push_back(largest);
      ++models_seen_;
    } else if (parameters[i].defined()) {
      loose_parameters_.emplace_back(c10::str("optimizer", number_of(optimizer), ".", i),
                                     parameters[i]);
    }
  }
}

std::int64_t InferredLoop::number_of(const torch::optim::Optimizer& optimizer) {
  const std::scoped_lock lock(mutex_);
  const auto known = optimizers_.find(&optimizer.defaults());
  return known != optimizers_.end() ? known->second : optimizers_made_ - 1;
}

void InferredLoop::watch_new() {
  const std::scoped_lock lock(mutex_);
  if (!unwatched_models_.empty()) candidates_.clear();
  for (const auto& model : std::exchange(unwatched_models_, {})) {
    if (!model->is_gone()) WatchList::of(run_).add(run_, model, "");
  }
  for (const auto& [name, tensor] : living(std::exchange(loose_parameters_, {})))
    watch(run_, tensor, name);
}

/// Only in its step() is an optimizer sure to be at the address that it will keep.
void InferredLoop::watch_optimizer(torch::optim::Optimizer& optimizer) {
  WatchList& watched = WatchList::of(run_);
  std::size_t parameters = 0;
  for (const auto& group : optimizer.param_groups()) parameters += group.params().size();
  const auto is_watched = [&](const WatchList::WatchedOptimizer& each) {
    return each.optimizer == &optimizer && each.parameters.size() == parameters && each.is_there();
  };
  if (std::ranges::any_of(watched.optimizers(), is_watched)) return;
  std::function<bool()> is_there = presence_of(optimizer);
  if (!is_there || !state::can_save(optimizer)) return;
  watched.add(optimizer, c10::str("optimizer", number_of(optimizer)), std::move(is_there));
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
  if (optimizer == optimizers_made_ - 1) fallback_optimizer_.reset();
  if (++updates_in_step_ > updates_before_giving_up) fallback_optimizer_ = optimizer;
  return optimizer == fallback_optimizer_.value_or(optimizers_made_ - 1);
}

void InferredLoop::step(torch::optim::Optimizer& optimizer, const std::function<void()>& real) {
  if (!ensure_step()) {
    real();
    return;
  }
  watch_optimizer(optimizer);
  in_phase(Phase::optimizer, real);
  std::unique_lock lock(mutex_);
  if (!ends_step(number_of(optimizer)) || !step_) return;
  updates_in_step_ = 0;
  lock.unlock();
  Step ending = std::move(*step_);
  step_.reset();
  ending.end();
  WatchList::of(run_).release_parameters();
}

std::string InferredLoop::summary() const {
  const std::int64_t steps = run_.position().batch;
  const std::int64_t chosen = bridge::of(run_).settings().step_optimizer.value_or(
      fallback_optimizer_.value_or(optimizers_made_ - 1));
  std::string text =
      c10::str("saw ", steps, " steps and ", models_seen_, models_seen_ == 1 ? " model" : " models",
               " from outside the program.");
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
  } catch (const std::exception& error) {
    bridge::print_error(error.what());
  }
  bridge::of(run_).finish();
}

void InferredLoop::abandon() noexcept {
  if (loop_thread_ == std::this_thread::get_id() && !is_closed_.exchange(true))
    bridge::of(run_).abandon();
}

}  // namespace looptap::preload
