// Makes the step of LibTorch's Adam, AdamW or SGD with one operator, on the optimizer's own state.
#include <torch/csrc/autograd/variable.h>

#include <map>
#include <unordered_set>

#include "torch/optimizers/kinds.hpp"
#include "torch/settings/settings.hpp"
#include "torch/tensors/plain.hpp"

namespace looptap::settings {
namespace {

namespace optim = torch::optim;

constinit std::atomic<bool> has_seen_fusable{false};

/// The operators take each tensor for a plain array, in the order of its parameter's.
bool is_laid_out_as(const at::Tensor& parameter, const at::Tensor& other) {
  return other.defined() && is_plain(other) && other.layout() == at::kStrided &&
         other.dtype() == parameter.dtype() && other.device() == parameter.device() &&
         other.sizes() == parameter.sizes() &&
         ((other.is_contiguous() && parameter.is_contiguous()) ||
          (other.strides() == parameter.strides() && other.is_non_overlapping_and_dense()));
}

/// The parameters of one group that have gradients, with the lists that the operator takes.
template <class State>
struct Operands {
  std::vector<at::Tensor> parameters;
  std::vector<at::Tensor> gradients;
  std::vector<State*> states;  // each is null if there is none yet
  std::array<std::vector<at::Tensor>, 3> of_state;

  bool gather(const optim::Optimizer& optimizer, const optim::OptimizerParamGroup& group) {
    std::unordered_set<const void*> seen;  // parameters() lists a tied weight twice
    for (const at::Tensor& each : group.params()) {
      const at::Tensor& gradient = each.grad();
      if (!gradient.defined()) continue;
      const at::Tensor& first = parameters.empty() ? each : parameters.front();
      if ((each.dtype() != at::kFloat && each.dtype() != at::kDouble) ||
          !(each.is_cpu() || each.is_cuda() || each.is_privateuseone()) ||
          each.dtype() != first.dtype() || each.device() != first.device() ||
          !is_laid_out_as(each, each) || !is_laid_out_as(each, gradient) ||
          !seen.insert(each.unsafeGetTensorImpl()).second)
        return false;
      const auto state = optimizer.state().find(each.unsafeGetTensorImpl());
      states.push_back(state != optimizer.state().end() ? static_cast<State*>(state->second.get())
                                                        : nullptr);
      parameters.push_back(each);
      gradients.push_back(gradient);
    }
    return true;
  }

  bool gather_state(std::size_t list, const at::Tensor& (State::*read)() const) {
    for (std::size_t i = 0; i < states.size(); ++i) {
      if (states[i] == nullptr || !is_laid_out_as(parameters[i], (states[i]->*read)()))
        return false;
      of_state.at(list).push_back((states[i]->*read)());
    }
    return true;
  }
};

bool gather_states(Operands<optim::SGDParamState>& all, const optim::SGDOptions& options) {
  return options.momentum() == 0 || all.gather_state(0, &optim::SGDParamState::momentum_buffer);
}

template <class State, class Options>
bool gather_states(Operands<State>& all, const Options& options) {
  return all.gather_state(0, &State::exp_avg) && all.gather_state(1, &State::exp_avg_sq) &&
         (!options.amsgrad() || all.gather_state(2, &State::max_exp_avg_sq));
}

void update(const Operands<optim::SGDParamState>& all, const optim::SGDOptions& options) {
  at::_fused_sgd_(all.parameters, all.gradients, all.of_state[0], options.weight_decay(),
                  options.momentum(), options.lr(), options.dampening(), options.nesterov(),
                  /*maximize=*/false, /*is_first_step=*/false);
}

template <class State, class Options>
void update(const Operands<State>& all, const Options& options) {
  std::map<std::int64_t, at::Tensor> counts;  // mostly one, so that a device gets one kernel
  std::vector<at::Tensor> steps;
  for (State* state : all.states) {
    state->step(state->step() + 1);
    at::Tensor& count = counts[state->step()];
    if (!count.defined())
      count = at::full({}, state->step(), all.parameters.front().options().dtype(at::kFloat));
    steps.push_back(count);
  }
  const auto [beta1, beta2] = options.betas();
  const auto call = [&](auto... arguments) {
    constexpr bool is_decoupled = std::is_same_v<Options, optim::AdamWOptions>;
    is_decoupled ? at::_fused_adamw_(arguments...) : at::_fused_adam_(arguments...);
  };
  using List = at::TensorList;
  call(List(all.parameters), List(all.gradients), List(all.of_state[0]), List(all.of_state[1]),
       List(all.of_state[2]), List(steps), options.lr(), beta1, beta2, options.weight_decay(),
       options.eps(), options.amsgrad(), /*maximize=*/false);
}

template <class State, class Options>
bool fuse(const optim::Optimizer& optimizer) {
  const auto& groups = optimizer.param_groups();
  const auto options = [&](std::size_t i) -> const auto& {
    return static_cast<const Options&>(groups[i].options());
  };
  std::vector<Operands<State>> all(groups.size());
  for (std::size_t i = 0; i < all.size(); ++i) {
    if (!all[i].gather(optimizer, groups[i]) || !gather_states(all[i], options(i))) return false;
  }
  const c10::NoGradGuard no_grad;
  for (std::size_t i = 0; i < all.size(); ++i) {
    if (!all[i].parameters.empty()) update(all[i], options(i));
    // The operators do not, and autograd would miss that a saved weight has changed.
    for (const at::Tensor& each : all[i].parameters) torch::autograd::impl::bump_version(each);
  }
  return true;
}

}  // namespace

void see_step(const optim::Optimizer& optimizer) {
  if (has_seen_fusable.load(std::memory_order_relaxed)) return;
  if (dynamic_cast<const optim::SGD*>(&optimizer) != nullptr ||
      dynamic_cast<const optim::Adam*>(&optimizer) != nullptr ||
      dynamic_cast<const optim::AdamW*>(&optimizer) != nullptr)
    has_seen_fusable = true;
}

bool has_seen_fusable_step() { return has_seen_fusable; }

bool fuse_step(const optim::Optimizer& optimizer, std::string_view name) {
  if (name == "Adam") return fuse<optim::AdamParamState, optim::AdamOptions>(optimizer);
  if (name == "AdamW") return fuse<optim::AdamWParamState, optim::AdamWOptions>(optimizer);
  return name == "SGD" && fuse<optim::SGDParamState, optim::SGDOptions>(optimizer);
}

}  // namespace looptap::settings
