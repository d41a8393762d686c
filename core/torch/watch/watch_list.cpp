#include "torch/watch/watch_list.hpp"

#include <torch/optim/optimizer.h>

#include <unordered_set>

#include "common/checkpoint_names.hpp"
#include "common/module_names.hpp"
#include "config/module_patterns.hpp"
#include "torch/infer/inferred_loop.hpp"
#include "torch/memory/memory.hpp"
#include "torch/origins/tracing.hpp"
#include "torch/state/run_state.hpp"
#include "torch/tensors/generators.hpp"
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
template <class Item, class Replaces>
std::string free_name(const std::vector<Item>& items, const char* kind, const Replaces& replaces) {
  for (int n = 0;; ++n) {
    std::string name = n == 0 ? "" : kind + std::to_string(n);
    const auto has_it = [&](const Item& item) { return item.name == name && !replaces(item); };
    if (std::ranges::none_of(items, has_it)) return name;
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
  list.optimizers_.clear();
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
    if (model->is_gone()) continue;
    try {
      add(*run_, model, "");
      ++models_adopted_;
    } catch (const Error& error) {
      warn(error.what());  // the program has not asked for this, and so must not fail by it
    }
  }
  for (const auto& [name, tensor] : living(trained.loose_parameters)) add(tensor, name);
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
  if (!is_inferred_) added.kept = state::state_tensors(*tree);
  const auto same = std::ranges::find_if(models_, [&](const WatchedModel& other) {
    return other.tree->root() == tree->root() && other.tree->find(tree->root()) != nullptr;
  });
  if (name.empty())
    added.name = same != models_.end() ? same->name : free_name(models_, "model", replaces);

  if (bridge::of(run).settings().module_spans) {
    try {
      added.spans = std::make_shared<hooks::ModuleSpans>(run, tree, added.name);
    } catch (const Error& error) {
      throw Error(error.what() + std::string("; or set profiler.module_spans: false"));
    }
  }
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
  list_timed_models();
}

void WatchList::add(torch::optim::Optimizer& optimizer, const std::string& name,
                    std::function<bool()> is_there) {
  WatchedOptimizer added{name, &optimizer, {}, std::move(is_there)};
  std::unordered_set<const void*> updated;
  for (const torch::optim::OptimizerParamGroup& group : optimizer.param_groups()) {
    for (const at::Tensor& tensor : group.params()) {
      added.parameters.emplace_back(std::to_string(added.parameters.size()), tensor);
      updated.insert(tensor.unsafeGetTensorImpl());
    }
  }
  // Without a name, a new optimizer of the same parameters is taken for the old one's successor.
  const auto replaces = [&](const WatchedOptimizer& other) {
    const auto is_updated = [&](const WeakTensor& parameter) {
      return updated.contains(parameter.address());
    };
    return other.optimizer == &optimizer ||
           (name.empty() ? std::ranges::any_of(other.parameters, is_updated) : other.name == name);
  };
  const auto before = std::ranges::find_if(optimizers_, replaces);
  if (name.empty()) {
    added.name =
        before != optimizers_.end() ? before->name : free_name(optimizers_, "optimizer", replaces);
  }
  const std::string full_name = added.name;
  replace_or_add(optimizers_, std::move(added), replaces);
  is_listed_ = false;
  if (!late_groups_.empty()) late_groups_.catch_up(full_name, optimizer, state::names_in(*this));
}

void WatchList::add(const at::Tensor& tensor, const std::string& name) {
  if (name.empty() || !tensor.defined()) throw Error("watch() needs a defined tensor, and a name");
  replace_or_add(tensors_, {name, tensor}, [&](const auto& other) { return other.name() == name; });
  if (!is_inferred_) kept_tensors_[name] = tensor;
  is_listed_ = false;
}

void WatchList::add(WatchedState state) {
  const auto has_name = [name = state.name](const WatchedState& other) {
    return other.name == name;
  };
  replace_or_add(extras_, std::move(state), has_name);
}

void WatchList::remove(const torch::optim::Optimizer& optimizer) noexcept {
  std::erase_if(optimizers_, [&](const auto& each) { return each.optimizer == &optimizer; });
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
  for (const WatchedOptimizer& each : optimizers_) parameters_.add(each.name, each.parameters);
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
  for (const WatchedOptimizer& each : optimizers_)
    updates_.show(LibTorchOptimizer(*each.optimizer), each.name, nullptr);
}

void WatchList::forget_destroyed() {
  for (WatchedModel& model : models_) {
    if (model.tree->is_gone()) detach(model);
  }
  const auto is_gone = [](const WatchedOptimizer& each) {
    return std::ranges::all_of(each.parameters, &WeakTensor::is_gone);
  };
  const std::size_t forgotten =
      std::erase_if(models_, [](const WatchedModel& model) { return model.tree->is_gone(); }) +
      std::erase_if(optimizers_, is_gone) +
      std::erase_if(tensors_, std::mem_fn(&WeakTensor::is_gone));
  is_listed_ = is_listed_ && forgotten == 0;
  if (forgotten > 0) list_timed_models();
}

void WatchList::restore_late_groups() {
  if (late_groups_.empty() || is_inferred_) return;
  late_groups_.require_all_once_stepped();
  for (const WatchedOptimizer& each : optimizers_)
    late_groups_.catch_up(each.name, *each.optimizer, state::names_in(*this));
}

void WatchList::begin_step() {
  if (loop_) loop_->begin_step();
  if (is_inferred_) forget_destroyed();
  restore_late_groups();
  if (!tracing_hooks_.empty() && run_ != nullptr) {
    if (!is_listed_) list_parameters();
    origins::begin_step(bridge::of(*run_).position().batch);
  }
  if (memory::is_followed() && run_ != nullptr &&
      (memory::begin_step(bridge::of(*run_).position().batch) || !is_listed_))
    list_parameters();
  if (run_ != nullptr) schedulers_.begin_step(run_->position());
  for (const auto& events : outside_.events) events->begin_step();
  for (const WatchedModel& model : models_) {
    for (const auto& events : model.events) events->begin_step();
  }
}

void WatchList::end_step() {
  if (loop_) loop_->end_step();
  if (!tracing_hooks_.empty()) origins::end_step(false);
  if (memory::is_followed()) memory::end_step();
  late_groups_.end_step();
  schedulers_.end_step();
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

void WatchList::check_state() {
  if (models_.empty() && tensors_.empty()) {
    throw Error("there are no weights to save; call looptap::watch(run, *model) before the loop");
  }
  state::run_state(*this, {}, 0, {});
}

void WatchList::save(const std::filesystem::path& file, const Position& position, std::int64_t rank,
                     const looptap_save_options& options) {
  if (is_inferred_) {
    forget_destroyed();
    std::erase_if(optimizers_, [](const WatchedOptimizer& each) { return !each.is_there(); });
    is_listed_ = false;
  }
  restore_late_groups();
  state::write_pt(options.for_replay != 0 ? file : rank_part(file, rank),
                  state::run_state(*this, position, rank, options));
  if (options.for_replay == 0 && !is_inferred_)
    schedulers_.check_saved(position, !optimizers_.empty());
}

bridge::Resumed WatchList::restore(const std::filesystem::path& file, std::int64_t rank) {
  const state::Restored restored = state::restore_run_state(*this, file, rank, true);
  if (is_inferred_) {
    warn(
        "what the checkpoint holds is restored, but the program starts its own counters, data and "
        "schedulers again. For an exact resume, link looptap and watch them");
  }
  return {restored.position, restored.note};
}

void WatchList::mark_generators() { marked_generators_ = generator_states(); }

}  // namespace looptap
