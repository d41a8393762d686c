#include "torch/watch/watch_list.hpp"

#include <torch/optim/optimizer.h>

#include <unordered_set>

#include "config/module_patterns.hpp"
#include "support/text/module_names.hpp"
#include "torch/infer/inferred_loop.hpp"
#include "torch/memory/memory.hpp"
#include "torch/origins/tracing.hpp"
#include "torch/tensors/tensor_table.hpp"
#include "torch/watch/libtorch_optimizer.hpp"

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

std::string name_silent_modules(const WatchList::WatchedModel& model) {
  constexpr std::size_t most = 12;
  std::size_t silent = 0;
  bool saw_any = false;
  std::string names;
  for (const hooks::ModuleNode& node : model.tree->nodes()) {
    saw_any = saw_any || node.has_fired;
    // Tensor hooks cannot see an own class without that line, which an unmodified program lacks.
    const bool is_expected = node.has_forward && (!node.is_own || infer::InferredLoop::is_linked);
    if (node.has_fired || node.was_inferred || !is_expected || ++silent > most) continue;
    names += (silent == 1 ? "" : ", ") + module_label(join_path(model.name, node.path), node.type);
  }
  if (silent == 0 || !saw_any) return "";
  if (silent > most) names += " and " + std::to_string(silent - most) + " more";
  if (model.tree->is_interpreted())
    return "these modules were not called, or only inside compiled code: " + names;
  return (model.spans ? "these modules have no spans: " : "the hooks never saw these modules: ") +
         names +
         (infer::InferredLoop::is_linked
              ? ". Either they did not run, or their forward needs a LOOPTAP_FORWARD line"
              : "");
}

}  // namespace

WatchList& WatchList::of(Run& run) {
  auto& list = static_cast<WatchList&>(bridge::of(run).watched());
  list.run_ = &run;
  return list;
}

WatchList& WatchList::for_program(Run& run) {
  WatchList& list = of(run);
  if (!std::exchange(list.is_inferred_, false)) return list;
  std::vector<WatchedModel> adopted = std::exchange(list.models_, {});
  list.list_timed_models();
  for (WatchedModel& model : adopted) detach(model);
  list.resting_.clear();
  list.resting_numbers_.clear();
  list.tensors_.clear();
  list.is_listed_ = false;
  return list;
}

void WatchList::infer_loop() {
  is_inferred_ = true;
  loop_ = infer::InferredLoop::attach(*run_, *this);
}

void WatchList::watch_inferred() {
  if (!is_inferred_ || !infer::Program::observe().has_new()) return;
  const infer::Program::Trained trained = infer::Program::observe().take_new();
  for (const auto& model : trained.models) {
    if (model->is_gone() || std::ranges::count(models_, model, &WatchedModel::tree) > 0) continue;
    const bool is_known = resting_numbers_.contains(model->root());
    try {
      add(*run_, model, "");
      if (!is_known) ++models_adopted_;
    } catch (const Error& error) {
      warn(error.what());  // the program has not asked for this, and so must not fail by it
    }
  }
  for (const auto& [name, tensor] : living(trained.loose_parameters)) add(tensor, name);
  set_resting_aside();
  list_timed_models();
}

void WatchList::set_resting_aside() {
  if (models_.size() <= infer::Program::few) return;
  std::erase_if(models_, [&](WatchedModel& model) {
    if (!model.number || !infer::Program::observe().is_resting(model.parameters)) return false;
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
  while ((number < resting_.size() && resting_[number]) ||
         taken.contains(numbered("model", number)))
    ++number;
  return number;
}

std::vector<origins::NamedModel> WatchList::all_models() const {
  std::vector<origins::NamedModel> all = named_models();
  for (std::size_t number = 0; number < resting_.size(); ++number) {
    if (resting_[number]) all.push_back({numbered("model", number), resting_[number]});
  }
  if (is_inferred_) std::erase_if(all, [](const auto& model) { return model.tree->is_gone(); });
  // The first model is also a checkpoint's "model".
  if (is_inferred_) std::ranges::stable_partition(all, [](auto& it) { return it.name.empty(); });
  return all;
}

void WatchList::list_timed_models() {
  std::vector<std::shared_ptr<hooks::ModuleSpans>> timed;
  for (const WatchedModel& model : models_) {
    if (model.spans) timed.push_back(model.spans);
  }
  if (loop_) loop_->own_modules().set_models(std::move(timed));
}

void WatchList::warn(const std::string& message) const {
  if (run_ != nullptr) bridge::of(*run_).log(LogLevel::warning, message);
}

WatchList::~WatchList() {
  for (WatchedModel& model : models_) detach(model);
  detach(outside_);
  for (const auto& hook : tracing_hooks_) origins::remove_hook(*hook);
}

void WatchList::add(Run& run, const std::shared_ptr<const hooks::ModuleTree>& tree,
                    const std::string& name) {
  const auto is_part_of = [&](const WatchedModel& other) {
    return other.tree->root() != tree->root() && other.tree->find(tree->root()) != nullptr;
  };
  if (std::ranges::any_of(models_, is_part_of)) return;
  // A part that was watched before its whole would be seen twice, and a dead model for nothing.
  const auto replaces = [&](const WatchedModel& other) {
    return (!name.empty() && other.name == name) || tree->find(other.tree->root()) != nullptr ||
           other.tree->has_lost_owner() || other.tree->is_gone();
  };
  hooks::ModelState state = tree->state();
  std::erase_if(state.buffers, [](const auto& each) { return !each.tensor.is_floating_point(); });
  WatchedModel added{name, tree, weak(state.parameters), weak(state.buffers)};
  // A script saves its own, and swap_tensors refuses a tensor that has another owner.
  if (!is_inferred_ && !tree->is_interpreted()) added.kept = state::state_tensors(*tree);
  const auto same = std::ranges::find_if(models_, [&](const WatchedModel& other) {
    return other.tree->root() == tree->root() && other.tree->find(tree->root()) != nullptr;
  });
  if (const auto rested = resting_numbers_.extract(tree->root())) {
    resting_[rested.mapped()] = nullptr;
    added.number = rested.mapped();
  } else if (name.empty()) {
    added.number = same != models_.end() ? same->number : free_number(replaces);
  }
  if (name.empty()) added.name = added.number ? numbered("model", *added.number) : same->name;

  added.spans = spans_for(run, tree, added.name);
  for (WatchedModel& other : models_) {
    if (replaces(other)) detach(other);
  }
  WatchedModel& placed = replace_or_add(models_, std::move(added), replaces);
  is_listed_ = false;
  // The spans last, so that they leave out the time of the other hooks.
  for (const auto& each : hooks_) hook(placed, each);
  if (placed.spans) placed.spans->attach();
  if (loop_ && (tree->is_eager() || tree->is_interpreted()))
    infer::Program::observe().see_trained_model(tree);
  if (!is_inferred_) list_timed_models();
  state_.rename();
}

void WatchList::add(torch::optim::Optimizer& optimizer, const std::string& name) {
  state::WatchedOptimizer added{name, infer::OptimizerLife::of(optimizer)};
  added.life->see(optimizer, infer::OptimizerLife::Use::access);
  WeakTensors parameters;
  std::unordered_set<const void*> updated;
  for (const torch::optim::OptimizerParamGroup& group : std::as_const(optimizer).param_groups()) {
    for (const at::Tensor& tensor : group.params()) {
      parameters.emplace_back(std::to_string(parameters.size()), tensor);
      updated.insert(tensor.unsafeGetTensorImpl());
    }
  }
  // Without a name, a new optimizer of the same parameters is taken for the old one's successor.
  const auto replaces = [&, life = added.life](const state::WatchedOptimizer& other) {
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
  state_.rename();
}

void WatchList::remove(const torch::optim::Optimizer& optimizer) noexcept {
  std::erase_if(optimizers_, [&, life = infer::OptimizerLife::of(optimizer)](const auto& each) {
    if (each.life == life) optimized_.erase(each.name);
    return each.life == life;
  });
  is_listed_ = false;
}

void WatchList::list_parameters() {
  parameters_ = {};
  buffers_ = {};
  for (const WatchedModel& model : models_) {
    parameters_.add(model.name, model.parameters);
    buffers_.add(model.name, model.buffers);
  }
  parameters_.add("", tensors_);
  for (const auto& [name, life] : optimizers_) parameters_.add(name, optimized_.at(name));
  is_listed_ = true;
  if (!tracing_hooks_.empty()) origins::watch(named_models(), parameters_.all(), buffers_.all());
  if (memory::is_followed()) memory::watch(named_models(), parameters_.all(), buffers_.all());
}

std::vector<origins::NamedModel> WatchList::named_models() const {
  std::vector<origins::NamedModel> models;
  models.reserve(models_.size());
  for (const WatchedModel& model : models_) models.push_back({model.name, model.tree});
  return models;
}

std::span<const looptap_parameter> WatchList::parameters() {
  if (!is_listed_) list_parameters();
  return parameters_.handles();
}

std::span<const looptap_parameter> WatchList::buffers() {
  if (!is_listed_) list_parameters();
  return buffers_.handles();
}

void WatchList::hook(WatchedModel& model, const std::shared_ptr<bridge::TensorHook>& hook) {
  constexpr std::uint32_t of_no_module =
      LOOPTAP_ON_LOSS | LOOPTAP_ON_LOGGED_TENSOR | LOOPTAP_ON_UPDATE;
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
  if ((hook->moments & LOOPTAP_TRACE_ORIGINS) != 0) {
    origins::add_hook(hook);
    tracing_hooks_.push_back(hook);
    is_listed_ = false;
  }
  updates_.add_hook(hook);
  hooks_.push_back(std::move(hook));
}

std::string WatchList::pattern_problem(const std::vector<std::string>& patterns) const {
  std::vector<config::ModuleName> modules;
  for (const WatchedModel& model : models_) {
    for (const hooks::ModuleNode& node : model.tree->nodes()) {
      modules.push_back({join_path(model.name, node.path), node.type});
    }
  }
  return config::pattern_problem(patterns, modules);
}

void WatchList::show(std::uint32_t moment, const char* name, const at::Tensor& tensor) const {
  for (const auto& hook : hooks_) hooks::send(*hook, moment, {}, name, &tensor);
}

void WatchList::show_update(const OptimizerView& optimizer, std::int64_t number) {
  if (!updates_.is_wanted()) return;
  if (!is_listed_) list_parameters();
  updates_.show(optimizer, "optimizer" + std::to_string(number), &parameters_);
}

void WatchList::end_training_step() {
  if (loop_ || !updates_.is_wanted()) return;
  for (const auto& [name, life] : optimizers_) {
    const std::scoped_lock lock(life->mutex);
    if (const auto* optimizer = life->find())
      updates_.show(LibTorchOptimizer(*optimizer), name, nullptr);
    life->forget_address();
  }
}

void WatchList::forget_destroyed() {
  for (WatchedModel& model : models_) {
    if (model.tree->is_gone()) detach(model);
  }
  const std::size_t forgotten =
      std::erase_if(models_, [](const WatchedModel& model) { return model.tree->is_gone(); }) +
      std::erase_if(tensors_, std::mem_fn(&WeakTensor::is_gone));
  is_listed_ = is_listed_ && forgotten == 0;
  if (forgotten > 0) list_timed_models();
}

void WatchList::begin_step() {
  if (loop_) loop_->begin_step();
  if (is_inferred_) forget_destroyed();
  if (run_ != nullptr) state_.begin_step(bridge::of(*run_).position());
  if (!tracing_hooks_.empty() && run_ != nullptr) {
    if (!is_listed_) list_parameters();
    origins::begin_step(bridge::of(*run_).position().batch);
  }
  if (memory::is_followed() && run_ != nullptr &&
      (memory::begin_step(bridge::of(*run_).position().batch) || !is_listed_))
    list_parameters();
  for (const auto& events : outside_.events) events->begin_step();
  for (const WatchedModel& model : models_) {
    for (const auto& events : model.events) events->begin_step();
  }
}

void WatchList::end_step() {
  if (loop_) loop_->end_step();
  if (!tracing_hooks_.empty()) origins::end_step(false);
  if (memory::is_followed()) memory::end_step();
  state_.end_step();
  for (const WatchedModel& model : models_) {
    if (model.spans) model.spans->drop_inferred_calls();
  }
}

std::string WatchList::end_loop(bool has_finished) {
  std::string note = loop_ ? loop_->close(has_finished) : "";
  if (!tracing_hooks_.empty()) origins::end_step(true);
  return note;
}

std::string WatchList::close() {
  std::string note;
  for (WatchedModel& model : models_) {
    const std::string report = name_silent_modules(model);
    note += (note.empty() || report.empty() ? "" : "\n") + report;
    detach(model);
  }
  detach(outside_);
  hooks_.clear();
  return note;
}

}  // namespace looptap
