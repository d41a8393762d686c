#include "torch/run/watched_run.hpp"

#include "config/module_patterns.hpp"
#include "support/text/module_names.hpp"
#include "torch/device/accelerator.hpp"
#include "torch/infer/inferred_loop.hpp"
#include "torch/interpose/signature.hpp"
#include "torch/light/shortcuts.hpp"
#include "torch/memory/memory.hpp"
#include "torch/origins/tracing.hpp"

namespace looptap {

static std::string name_silent_modules(const WatchList::WatchedModel& model) {
  constexpr std::size_t most = 12;
  std::size_t silent = 0;
  bool saw_any = false;
  std::string names;
  for (const hooks::ModuleNode& node : model.tree->nodes()) {
    saw_any = saw_any || node.has_fired;
    // Tensor hooks cannot see an own class without that line, which an unmodified program lacks.
    const bool is_expected = node.has_forward && (!node.is_own || interpose::is_linked) &&
                             (interpose::is_linked || !node.parameters.empty());
    if (node.has_fired || node.was_inferred || !is_expected || ++silent > most) continue;
    names += (silent == 1 ? "" : ", ") + module_label(join_path(model.name, node.path), node.type);
  }
  if (silent == 0 || !saw_any) return "";
  if (silent > most) names += " and " + std::to_string(silent - most) + " more";
  if (!interpose::is_linked)
    return "in the traced steps, these modules did not run, or only in compiled code: " + names;
  return (model.spans ? "these modules have no spans: " : "the hooks never saw these modules: ") +
         names +
         (interpose::is_linked
              ? ". Either they did not run, or their forward needs a LOOPTAP_FORWARD line"
              : "");
}

/// The observers serve the whole process, so only a run that is alone in it has light steps.
static constinit std::atomic<int> open_runs{0};

WatchedRun::WatchedRun()
    : list_([this](const WeakTensors& parameters, const WeakTensors& buffers) {
        if (!tracing_hooks_.empty()) origins::watch(list_.named_models(), parameters, buffers);
        if (memory::is_followed()) memory::watch(list_.named_models(), parameters, buffers);
      }),
      state_(list_, [this](const std::string& message) { warn(message); }) {
  interpose::turn_full();
  interpose::set_light(nullptr);
  light::take_shortcuts(false, nullptr);
  if (open_runs++ == 0) interpose::light_steps.first_batch = -1;
}

void WatchedRun::leave_process() {
  if (is_light_) set_light(false);
  if (std::exchange(is_open_, false)) --open_runs;
}

WatchedRun::~WatchedRun() {
  leave_process();
  for (const auto& hook : tracing_hooks_) origins::remove_hook(*hook);
}

WatchedRun& WatchedRun::of(Run& run) {
  auto& watched = static_cast<WatchedRun&>(bridge::of(run).watched());
  watched.run_ = &run;
  return watched;
}

WatchedRun& WatchedRun::for_program(Run& run) {
  WatchedRun& watched = of(run);
  if (!watched.list_.is_inferred()) return watched;
  watched.list_.set_inferred(false);
  watched.list_timed_models();
  return watched;
}

void WatchedRun::warn(const std::string& message) const {
  if (run_ != nullptr) bridge::of(*run_).log(LogLevel::warning, message);
}

// ---- What is watched ----

void WatchedRun::infer_loop() {
  list_.set_inferred(true);
  loop_ = infer::InferredLoop::attach(*run_, list_);
  light::find_routes();  // now, since it would make a step slow
}

bool WatchedRun::add(const std::shared_ptr<const hooks::ModuleTree>& model,
                     const std::string& name) {
  const std::int64_t before = list_.models_adopted();
  const WatchList::WatchedModel* added = list_.add(*run_, model, name);
  if (added != nullptr && list_.models_adopted() > before)
    run_->emit("new_model", {{"name", std::string(added->name)}});
  return added != nullptr;
}

void WatchedRun::watch(const std::shared_ptr<const hooks::ModuleTree>& model,
                       const std::string& name) {
  interpose::wish_for_full_steps();
  if (!add(model, name)) return;
  if (loop_ && (model->is_eager() || model->is_interpreted()))
    infer::Program::observe().see_trained_model(model);
  if (!list_.is_inferred()) list_timed_models();
  state_.rename();
}

void WatchedRun::watch(const at::Tensor& tensor, const std::string& name) {
  list_.add(tensor, name);
  state_.rename();
}

void WatchedRun::watch_inferred() {
  if (!list_.is_inferred() || !infer::Program::observe().has_new()) return;
  infer::Program& program = infer::Program::observe();
  infer::Program::Trained trained = program.take_new();
  if (trained.forgets_called) list_.set_inferred(true);
  for (const auto& model : trained.called) without_failing([&] { add(model, ""); });
  // A resumed run would know only the part as it loads the file, so a checkpoint keeps to that.
  if (!state_.is_in_use()) std::ranges::copy(trained.wholes, std::back_inserter(trained.models));
  for (const auto& model : trained.models) {
    if (model->is_gone() ||
        std::ranges::count(list_.models(), model, &WatchList::WatchedModel::tree) > 0)
      continue;
    try {
      watch(model, "");
    } catch (const Error& error) {
      warn(error.what());  // the program has not asked for this, and so must not fail by it
    }
  }
  for (const auto& [name, tensor] : living(trained.loose_parameters)) watch(tensor, name);
  if (trained.has_resting)
    list_.set_aside([&](const WeakTensors& parameters) { return program.is_resting(parameters); });
  list_timed_models();
}

void WatchedRun::list_timed_models() {
  std::vector<std::shared_ptr<hooks::ModuleSpans>> timed;
  for (const WatchList::WatchedModel& model : list_.models()) {
    if (model.spans) timed.push_back(model.spans);
  }
  if (!loop_) return;
  loop_->own_modules.set_models(std::move(timed));
  loop_->calls.forget_modes();
}

void WatchedRun::add_hook(std::shared_ptr<bridge::TensorHook> hook) {
  if ((hook->moments & LOOPTAP_TRACE_ORIGINS) != 0) {
    origins::add_hook(hook);
    tracing_hooks_.push_back(hook);
  }
  list_.add_hook(std::move(hook));
}

std::string WatchedRun::pattern_problem(const std::vector<std::string>& patterns) const {
  // The patterns may be meant for a model that the program has yet to train.
  if (loop_ && loop_->steps.calls.is_counting()) return "";
  std::vector<config::ModuleName> modules;
  for (const WatchList::WatchedModel& model : list_.models()) {
    for (const hooks::ModuleNode& node : model.tree->nodes()) {
      modules.push_back({join_path(model.name, node.path), node.type});
    }
  }
  return config::pattern_problem(patterns, modules);
}

// ---- Steps ----

void WatchedRun::begin_step() {
  if (loop_) loop_->begin_step();
  if (list_.is_inferred() && list_.forget_destroyed()) list_timed_models();
  if (run_ != nullptr) {
    const Position& position = bridge::of(*run_).position();
    state_.begin_step(position);
    if (!tracing_hooks_.empty()) {
      list_.list_parameters();
      origins::begin_step(position.batch);
    }
    if (memory::is_followed()) list_.list_parameters(memory::begin_step(position.batch));
  }
  list_.begin_step();
}

void WatchedRun::end_training_step() {
  if (!loop_) list_.show_optimizers();
}

void WatchedRun::end_step() {
  if (loop_) loop_->end_step();
  if (!tracing_hooks_.empty()) origins::end_step(false);
  if (memory::is_followed()) memory::end_step();
  state_.end_step();
  list_.end_step();
}

void WatchedRun::set_light(bool is_light) {
  is_light_ = is_light;
  if (!tracing_hooks_.empty()) origins::set_light(is_light);
  if (memory::is_followed()) memory::set_light(is_light);
  interpose::set_light(is_light ? &bridge::of(*run_) : nullptr);
  light::take_shortcuts(is_light, loop_.get());
}

std::string WatchedRun::obstacle_to_light_steps() const {
  if (run_ == nullptr) return "the program watches nothing, and sets `infer: false`";
  if (open_runs > 1) return "the process has several runs open";
  if (const char* obstacle = loop_ ? loop_->obstacle_to_light_steps() : nullptr) return obstacle;
  if (tracing_hooks_.empty()) return "";
  if (device::is_any_in_use()) {
    if (!loop_) return "with `infer: false`, a light step would not see a NaN on the accelerator";
    if (std::ranges::any_of(tracing_hooks_, [](const auto& hook) {
          return (hook->moments & LOOPTAP_TRACE_ON_DEVICE) != 0;
        }))
      return "NaNs are traced on the accelerator (`trace_on_device`)";
  }
  return origins::obstacle_to_tripwires();
}

[[gnu::hot]] bool WatchedRun::begin_light_step() {
  if (loop_) loop_->begin_step();
  return interpose::wants_full_steps();
}

[[gnu::hot]] bool WatchedRun::end_light_step() {
  if (loop_) loop_->end_step();
  light::end_step(loop_.get());
  return interpose::wants_full_steps();
}

bool WatchedRun::take_wish_for_full_steps() {
  return interpose::light_steps.wants_full_steps.exchange(false);
}

std::string WatchedRun::end_loop(bool has_finished) {
  std::string note = loop_ ? loop_->close(has_finished) : "";
  if (loop_) loop_->own_modules.end_calls();
  if (!tracing_hooks_.empty()) origins::end_step(true);
  return note;
}

std::string WatchedRun::close() {
  std::string note = loop_ ? loop_->own_modules.close() : "";
  for (const WatchList::WatchedModel& model : list_.models()) {
    const std::string report = name_silent_modules(model);
    note += (note.empty() || report.empty() ? "" : "\n") + report;
  }
  list_.close();
  leave_process();
  return note;
}

}  // namespace looptap
