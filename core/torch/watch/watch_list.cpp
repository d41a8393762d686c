#include "torch/watch/watch_list.hpp"

#include <list>
#include <unordered_set>

#include "bridge/run_bridge.hpp"
#include "config/module_patterns.hpp"
#include "support/text/module_names.hpp"
#include "torch/device/accelerator.hpp"
#include "torch/optimizers/libtorch_optimizer.hpp"

namespace looptap {
namespace {

/// Puts `item` in the place of the first that it replaces, and drops the others. So the first model
/// that was watched stays the first, as a checkpoint needs it to.
template <class Item, class Replaces>
Item& replace_or_add(std::vector<Item>& items, Item item, const Replaces& replaces) {
  const auto place = std::ranges::find_if(items, replaces) - items.begin();
  std::erase_if(items, replaces);
  return *items.insert(items.begin() + place, std::move(item));
}

/// "" for the first of a kind, and then "model1", "model2" and so on.
std::string numbered(const char* kind, std::size_t number) {
  return number == 0 ? "" : kind + std::to_string(number);
}

/// Null if the run times no modules.
std::shared_ptr<hooks::ModuleSpans> spans_for(Run& run,
                                              const std::shared_ptr<const hooks::ModuleTree>& tree,
                                              const std::string& name) {
  if (!bridge::of(run).settings().module_spans) return nullptr;
  try {
    return std::make_shared<hooks::ModuleSpans>(run, tree, name);
  } catch (const Error& error) {
    throw Error(error.what() + std::string("; or set profiler.module_spans: false"));
  }
}

}  // namespace

void WatchList::set_inferred(bool is_inferred) {
  is_inferred_ = is_inferred;
  for (WatchedModel& model : std::exchange(models_, {})) detach(model);
  resting_.clear();
  resting_numbers_.clear();
  tensors_.clear();
  models_adopted_ = 0;
  is_listed_ = false;
}

void WatchList::set_aside(c10::function_ref<bool(const WeakTensors&)> are_resting) {
  std::erase_if(models_, [&](WatchedModel& model) {
    if (!model.number || !are_resting(model.parameters)) return false;
    detach(model);
    resting_.resize(std::max(resting_.size(), *model.number + 1));
    resting_[*model.number] = model.tree;
    resting_numbers_[model.tree->root()] = *model.number;
    is_listed_ = false;
    return true;
  });
}

std::size_t WatchList::free_number(
    const std::function<bool(const WatchedModel&)>& is_leaving) const {
  std::unordered_set<std::string_view> taken;
  for (const WatchedModel& model : models_) {
    if (!is_leaving(model)) taken.insert(model.name);
  }
  std::size_t number = 0;
  while ((number < resting_.size() && resting_[number] && !resting_[number]->is_gone()) ||
         taken.contains(numbered("model", number)))
    ++number;
  return number;
}

std::vector<hooks::NamedModel> WatchList::all_models() const {
  std::vector<hooks::NamedModel> all = named_models();
  for (std::size_t number = 0; number < resting_.size(); ++number) {
    if (resting_[number]) all.push_back({numbered("model", number), resting_[number]});
  }
  // A TorchScript model is found only as it runs, too late to restore it. Its tensors are listed.
  if (is_inferred_)
    std::erase_if(all, [](const auto& it) { return it.tree->is_gone() || it.tree->is_untapped(); });
  // The first model is also a checkpoint's "model".
  if (is_inferred_) std::ranges::stable_partition(all, [](auto& it) { return it.name.empty(); });
  return all;
}

const WatchList::WatchedModel* WatchList::add(Run& run,
                                              const std::shared_ptr<const hooks::ModuleTree>& tree,
                                              const std::string& name) {
  const auto is_part_of = [&](const WatchedModel& other) {
    return other.tree->root() != tree->root() && other.tree->find(tree->root()) != nullptr;
  };
  if (std::ranges::any_of(models_, is_part_of)) return nullptr;
  // A part that was watched before its whole would be seen twice, and a dead model for nothing.
  const auto replaces = [&](const WatchedModel& other) {
    return (!name.empty() && other.name == name) || tree->find(other.tree->root()) != nullptr ||
           other.tree->has_lost_owner() || other.tree->is_gone();
  };
  hooks::ModelState state = tree->state();
  std::erase_if(state.buffers, [](const auto& each) { return !each.tensor.is_floating_point(); });
  WatchedModel added{name, tree, weak(state.parameters), weak(state.buffers)};
  // A script saves its own, and swap_tensors refuses a tensor that has another owner.
  if (!is_inferred_ && !tree->is_interpreted()) added.kept = tree->state_dict();
  const auto same = std::ranges::find_if(models_, [&](const WatchedModel& other) {
    return other.tree->root() == tree->root() && other.tree->find(tree->root()) != nullptr;
  });
  const bool is_known = same != models_.end();
  auto rested = resting_numbers_.extract(tree->root());
  // A new model may lie where one that rested did, and may have been given its number.
  if (rested &&
      (!resting_[rested.mapped()] || resting_[rested.mapped()]->find(tree->root()) == nullptr))
    rested = {};
  if (rested) {
    resting_[rested.mapped()] = nullptr;
    added.number = rested.mapped();
  } else if (name.empty()) {
    added.number = is_known ? same->number : free_number(replaces);
  }
  if (name.empty()) added.name = added.number ? numbered("model", *added.number) : same->name;

  added.spans = spans_for(run, tree, added.name);
  const bool is_whole_of_part = std::ranges::any_of(models_, [&](const WatchedModel& other) {
    return other.tree->root() != tree->root() && tree->find(other.tree->root()) != nullptr &&
           !other.tree->is_gone();
  });
  for (WatchedModel& other : models_) {
    if (replaces(other)) detach(other);
  }
  WatchedModel& placed = replace_or_add(models_, std::move(added), replaces);
  is_listed_ = false;
  // The spans last, so that they leave out the time of the other hooks.
  for (const auto& each : hooks_) hook(placed, each);
  if (placed.spans) placed.spans->attach();
  if (is_inferred_ && !rested && !is_known && !is_whole_of_part) ++models_adopted_;
  return &placed;
}

void WatchList::add(torch::optim::Optimizer& optimizer, const std::string& name) {
  WatchedOptimizer added{name, OptimizerLife::of(optimizer)};
  added.life->see(optimizer, OptimizerLife::Use::access);
  WeakTensors parameters;
  std::unordered_set<const void*> updated;
  for (const torch::optim::OptimizerParamGroup& group : std::as_const(optimizer).param_groups()) {
    for (const at::Tensor& tensor : group.params()) {
      parameters.emplace_back(std::to_string(parameters.size()), tensor);
      updated.insert(tensor.unsafeGetTensorImpl());
    }
  }
  // Without a name, a new optimizer of the same parameters is taken for the old one's successor.
  const auto replaces = [&, life = added.life](const WatchedOptimizer& other) {
    const auto is_updated = [&](const WeakTensor& it) { return updated.contains(it.address()); };
    return other.life == life ||
           (name.empty() ? std::ranges::any_of(optimized_.at(other.name), is_updated)
                         : other.name == name);
  };
  const auto before = std::ranges::find_if(optimizers_, replaces);
  if (name.empty() && before != optimizers_.end()) added.name = before->name;
  for (std::size_t n = 1;
       name.empty() && before == optimizers_.end() && optimized_.contains(added.name); ++n)
    added.name = numbered("optimizer", n);
  optimized_[replace_or_add(optimizers_, std::move(added), replaces).name] = std::move(parameters);
  is_listed_ = false;
}

void WatchList::add(const at::Tensor& tensor, const std::string& name) {
  if (name.empty() || !tensor.defined()) throw Error("watch() needs a defined tensor, and a name");
  replace_or_add(tensors_, {name, tensor}, [&](const auto& other) { return other.name() == name; });
  if (!is_inferred_ && bridge::interpreter() == nullptr) kept_tensors_[name] = tensor;
  is_listed_ = false;
}

void WatchList::remove(const torch::optim::Optimizer& optimizer) noexcept {
  std::erase_if(optimizers_, [&, life = OptimizerLife::of(optimizer)](const auto& each) {
    if (each.life == life) optimized_.erase(each.name);
    return each.life == life;
  });
  is_listed_ = false;
}

void WatchList::list_parameters(bool forced) {
  if (is_listed_ && !forced) return;
  parameters_ = {};
  buffers_ = {};
  for (const WatchedModel& model : models_) {
    parameters_.add(model.name, model.parameters);
    buffers_.add(model.name, model.buffers);
  }
  parameters_.add("", tensors_);
  for (const auto& [name, life] : optimizers_) parameters_.add(name, optimized_.at(name));
  is_listed_ = true;
  on_listed_(parameters_.local_parts(), buffers_.local_parts());
}

std::vector<hooks::NamedModel> WatchList::named_models() const {
  std::vector<hooks::NamedModel> models;
  models.reserve(models_.size());
  for (const WatchedModel& model : models_) models.push_back({model.name, model.tree});
  return models;
}

std::span<const looptap_parameter> WatchList::parameters() {
  list_parameters();
  return parameters_.handles();
}

std::span<const looptap_parameter> WatchList::buffers() {
  list_parameters();
  return buffers_.handles();
}

void WatchList::hook(WatchedModel& model, const std::shared_ptr<bridge::TensorHook>& hook) {
  constexpr std::uint32_t of_no_module =
      LOOPTAP_ON_LOSS | LOOPTAP_ON_LOGGED_TENSOR | LOOPTAP_ON_UPDATE | LOOPTAP_ON_CALL;
  if ((hook->moments & ~of_no_module) == 0) return;
  const auto filter = [&](const ModuleInfo& module) {
    return config::passes(hook->patterns, {join_path(model.name, module.path), module.type});
  };
  model.events.push_back(std::make_shared<hooks::ModuleEvents>(model.tree, model.name, hook, filter,
                                                               model.tree->nodes().empty()));
  model.events.back()->attach();
}

void WatchList::detach(WatchedModel& model) noexcept {
  if (model.spans) std::exchange(model.spans, nullptr)->detach();
  for (const auto& events : std::exchange(model.events, {})) events->detach();
}

void WatchList::add_hook(std::shared_ptr<bridge::TensorHook> hook) {
  for (WatchedModel& model : models_) this->hook(model, hook);
  this->hook(outside_, hook);
  is_listed_ = false;  // so that whatever serves the new hook is told of the parameters
  if ((hook->moments & LOOPTAP_ON_CALL) != 0) call_hooks_.push_back(hook);
  hooks_.push_back(std::move(hook));
}

void WatchList::show(std::uint32_t moment, const char* name, const at::Tensor& tensor) const {
  for (const auto& hook : hooks_) hooks::send(*hook, moment, {}, name, &tensor);
}

bool WatchList::wants_updates() const {
  return std::ranges::any_of(hooks_, [](auto& hook) { return hook->wants(LOOPTAP_ON_UPDATE); }) &&
         !device::is_off_limits();
}

void WatchList::show_groups(const OptimizerView& optimizer, const std::string& name,
                            bool with_parameters) {
  std::size_t index = 0;
  for (std::size_t group = 0; group < optimizer.groups(); ++group) {
    updated_.clear();
    std::list<std::string> made_up_names;
    for (const at::Tensor& each : optimizer.parameters(group)) {
      const std::size_t place = index++;
      const looptap_tensor* part = with_parameters ? handle_of_local_part(each) : nullptr;
      if (part == nullptr || !each.requires_grad()) continue;
      const char* known = parameters_.name_of(each);
      if (known == nullptr) known = made_up_names.emplace_back(c10::str(name, ".", place)).c_str();
      updated_.push_back(
          {known, part, handle_of_local_part(each.grad()), is_plain(each) ? 0U : 1U});
    }
    const looptap_tensor_event event{sizeof(looptap_tensor_event),
                                     LOOPTAP_ON_UPDATE,
                                     name.c_str(),
                                     optimizer.type().c_str(),
                                     nullptr,
                                     static_cast<std::int64_t>(group),
                                     nullptr,
                                     0,
                                     nullptr,
                                     0,
                                     updated_.data(),
                                     updated_.size(),
                                     optimizer.learning_rate(group)};
    for (const auto& hook : hooks_) {
      if (hook->wants(LOOPTAP_ON_UPDATE)) hook->deliver(event);
    }
  }
}

void WatchList::show_update(const OptimizerView& optimizer, std::int64_t number) {
  if (!wants_updates()) return;
  list_parameters();
  show_groups(optimizer, "optimizer" + std::to_string(number), true);
}

void WatchList::show_optimizers() {
  if (!wants_updates()) return;
  for (const auto& [name, life] : optimizers_) {
    const std::scoped_lock lock(life->mutex);
    if (const auto* optimizer = life->find())
      show_groups(LibTorchOptimizer(*optimizer), name, false);
    life->forget_address();
  }
}

bool WatchList::forget_destroyed() {
  for (WatchedModel& model : models_) {
    if (model.tree->is_gone()) detach(model);
  }
  const std::size_t forgotten =
      std::erase_if(models_, [](const WatchedModel& model) { return model.tree->is_gone(); }) +
      std::erase_if(tensors_, std::mem_fn(&WeakTensor::is_gone));
  is_listed_ = is_listed_ && forgotten == 0;
  return forgotten > 0;
}

void WatchList::begin_step() {
  for (const auto& events : outside_.events) events->begin_step();
  for (const WatchedModel& model : models_) {
    for (const auto& events : model.events) events->begin_step();
  }
}

void WatchList::end_step() {
  for (const WatchedModel& model : models_) {
    if (model.spans) model.spans->drop_inferred_calls();
  }
}

void WatchList::close() noexcept {
  for (WatchedModel& model : models_) detach(model);
  detach(outside_);
  hooks_.clear();
  call_hooks_.clear();
}

}  // namespace looptap
