#include "torch/hooks/module_events.hpp"

#include "config/module_patterns.hpp"
#include "support/text/module_names.hpp"
#include "torch/device/accelerator.hpp"
#include "torch/hooks/autograd.hpp"
#include "torch/hooks/gradient_hooks.hpp"
#include "torch/tensors/shards.hpp"
#include "torch/tensors/tensor_table.hpp"

namespace looptap::hooks {
namespace {

using Named = c10::SmallVector<looptap_named_tensor, 4>;

Named named(const Tensors& tensors) {
  Named all;
  for (const auto& [index, tensor] : tensors) all.push_back({index.c_str(), to_handle(tensor)});
  return all;
}

void deliver(const bridge::TensorHook& hook, std::uint32_t moment, const CallName& call,
             c10::ArrayRef<looptap_named_tensor> tensors,
             c10::ArrayRef<looptap_named_tensor> inputs) {
  if (device::is_off_limits()) return;
  hook.deliver({sizeof(looptap_tensor_event), moment, call.path, call.type, call.caller, call.index,
                tensors.data(), tensors.size(), inputs.data(), inputs.size()});
}

/// Tensor::register_hook would remove the hooks that a script has put on the tensor. The script's
/// next one removes this one in turn, and then the result expires.
std::weak_ptr<const void> add_beside_scripts_hooks(const at::Tensor& tensor,
                                                   std::function<void(const at::Tensor&)> report) {
  using Report = decltype(report);
  struct Hook final : ObservingHook<torch::autograd::FunctionPreHook> {
    torch::autograd::variable_list operator()(
        const torch::autograd::variable_list& gradients) override {
      (*report)(gradients.front());
      return gradients;
    }
    std::shared_ptr<Report> report;
  };
  auto hook = std::make_unique<Hook>();
  const std::weak_ptr life = hook->report = std::make_shared<Report>(std::move(report));
  torch::autograd::impl::hooks(tensor).push_back(std::move(hook));
  return life;
}

}  // namespace

void send(const bridge::TensorHook& hook, std::uint32_t moment, const CallName& call,
          const char* name, const at::Tensor* tensor) {
  if (!hook.wants(moment)) return;
  const at::Tensor* part = tensor != nullptr ? local_part(*tensor) : nullptr;
  if (tensor != nullptr && part == nullptr) return;
  Named one;
  if (part != nullptr) one.push_back({name, to_handle(*part)});
  deliver(hook, moment, call, one, {});
}

ModuleEvents::ModuleEvents(std::shared_ptr<const ModuleTree> tree, const std::string& model_name,
                           std::shared_ptr<const bridge::TensorHook> hook,
                           const ModuleFilter& filter, bool takes_outer_taps)
    : Attachment(std::move(tree), filter, true),
      hook_(std::move(hook)),
      takes_outer_taps_(takes_outer_taps) {
  for (const ModuleNode& node : this->tree().nodes()) {
    Site& site = sites_.emplace_back();
    site.path = join_path(model_name, node.path);
    site.label = module_label(site.path, node.type);
    site.passed_filter = is_chosen(node);
    if (!is_chosen(node) || (hook_->moments & LOOPTAP_ON_PARAMETER_GRADIENT) == 0) continue;
    for (const WeakTensor& parameter : node.parameters) {
      parameters_.push_back({&node, &parameter, std::nullopt});
    }
  }
  if ((hook_->moments & LOOPTAP_WITHOUT_SEQUENTIALS) != 0) leave_out_sequentials();
}

void ModuleEvents::leave_out_sequentials() {
  const auto passed = [&](const ModuleNode& node) { return sites_[node.index].passed_filter; };
  for (const ModuleNode& node : tree().nodes()) {
    if (node.sequence.empty()) continue;
    if (passed(*node.sequence.front()) && passed(*node.sequence.back())) {
      chosen_[node.index] = 0;
    }
  }
}

void ModuleEvents::detach() noexcept {
  Attachment::detach();
  for (HookedParameter& each : parameters_) {
    const at::Tensor tensor = each.parameter->lock();
    if (each.position && tensor.defined()) tensor.remove_hook(*each.position);
  }
  parameters_.clear();
}

void ModuleEvents::begin_step() {
  if (!is_listening()) return;
  drop_inferred_calls();
  for (Site& site : sites_) site.calls.store(0, std::memory_order_relaxed);
  hook_parameters();
  const std::scoped_lock lock(taps_mutex_);
  tap_calls_.clear();
}

/// Runs at each step, since a frozen parameter cannot be hooked and may be unfrozen later.
void ModuleEvents::hook_parameters() {
  for (auto& [owner, parameter, position, script_hook] : parameters_) {
    if (position || !script_hook.expired()) continue;
    const at::Tensor tensor = parameter->lock();
    if (!tensor.defined() || !tensor.requires_grad()) continue;
    const CallName call{sites_[owner->index].path.c_str(), owner->type.c_str()};
    const auto report = [weak = weak_from_this(), call,
                         name = parameter->name().c_str()](const at::Tensor& gradient) {
      if (const auto alive = weak.lock()) {
        send(static_cast<ModuleEvents&>(*alive).hook(), LOOPTAP_ON_PARAMETER_GRADIENT, call, name,
             &gradient);
      }
    };
    if (tree().is_interpreted()) {
      script_hook = add_beside_scripts_hooks(tensor, report);
    } else {
      position = tensor.register_hook(report);
    }
  }
}

CallName ModuleEvents::name_of(const Frame& frame) const {
  return {sites_[frame.node->index].path.c_str(), frame.node->type.c_str(),
          frame.caller != nullptr ? sites_[frame.caller->index].label.c_str() : nullptr,
          frame.call};
}

void ModuleEvents::send_all(std::uint32_t moment, const CallName& call, const Tensors& tensors,
                            const Tensors& inputs) const {
  if (hook_->wants(moment)) deliver(*hook_, moment, call, named(tensors), named(inputs));
}

void ModuleEvents::on_enter(Frame& frame, const Frame* /*outer*/) {
  if (!is_chosen(*frame.node)) return;
  frame.call = sites_[frame.node->index].calls.fetch_add(1, std::memory_order_relaxed);
  if (hook_->wants(LOOPTAP_ON_INPUT_GRADIENT)) note_input_edges(frame);
  send_all(LOOPTAP_ON_INPUTS, name_of(frame), frame.inputs);
}

void ModuleEvents::on_call(const Frame& frame, const Tensors& outputs) {
  const CallName call = name_of(frame);
  send_all(LOOPTAP_ON_OUTPUTS, call, outputs, frame.inputs);
  hook_gradients(*this, call, frame, outputs);
}

void ModuleEvents::on_tap(const ModuleNode* around, const std::string& name,
                          const at::Tensor& tensor) {
  const bool is_wanted = around != nullptr
                             ? sites_[around->index].passed_filter
                             : takes_outer_taps_ && config::passes(hook_->patterns, {name, "tap"});
  if (!is_wanted) return;
  const Site* site = around != nullptr ? &sites_[around->index] : nullptr;
  const auto path =
      std::make_shared<const std::string>(site != nullptr ? join_path(site->path, name) : name);
  std::unique_lock lock(taps_mutex_);
  const CallName call{path->c_str(), "tap", site != nullptr ? site->label.c_str() : nullptr,
                      tap_calls_[*path]++, path};
  lock.unlock();
  send(*hook_, LOOPTAP_ON_OUTPUTS, call, "", &tensor);
  hook_tap_gradient(*this, call, tensor);
}

void ModuleEvents::note_backward_pass() {
  if (!hook_->wants(LOOPTAP_ON_BACKWARD_END)) return;
  const int pass = torch::autograd::get_current_graph_task_id();
  if (latest_pass_.exchange(pass, std::memory_order_relaxed) == pass) return;
  {
    const std::scoped_lock lock(passes_mutex_);
    if (std::ranges::count(running_passes_, pass) > 0) return;
    running_passes_.push_back(pass);
  }
  at_end_of_pass([weak = weak_from_this(), pass](bool has_succeeded) {
    const auto alive = weak.lock();
    if (!alive) return;
    auto& events = static_cast<ModuleEvents&>(*alive);
    {
      const std::scoped_lock lock(events.passes_mutex_);
      std::erase(events.running_passes_, pass);
    }
    if (has_succeeded) send(events.hook(), LOOPTAP_ON_BACKWARD_END, {});
  });
}

}  // namespace looptap::hooks
