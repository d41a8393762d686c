#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>

#include <cmath>
#include <looptap/torch/debugging.hpp>
#include <looptap/torch/watch.hpp>

#include "torch/interpose/cuda.hpp"
#include "torch/memory/memory.hpp"
#include "torch/operators/table.hpp"
#include "torch/origins/tracing.hpp"
#include "torch/run/watched_run.hpp"
#include "torch/settings/settings.hpp"
#include "torch/state/restoration.hpp"
#include "torch/tensors/tensor_table.hpp"

namespace looptap {

static c10::IValue note_in(const char* checkpoint, const char* name) {
  const c10::IValue whole = state::read_pt(checkpoint, state::Values::skipped);
  return state::entry_of(state::entry_of(whole, "notes"), name);
}

bool detail::declare_libtorch() noexcept {
  static looptap_tensors tensors = tensor_table();
  tensors.find_origin = origins::find_origin;
  static const bridge::LibTorch libtorch{
      .extension_id = LOOPTAP_LIBTORCH,
      .tensors = &tensors,
      .memory = &memory::table(),
      .operators = &operators::table(),
      .settings = &settings::table(),
      .make_watched = []() -> std::unique_ptr<bridge::Watched> {
        return std::make_unique<WatchedRun>();
      },
      .infer_loop = [](Run& run) { WatchedRun::of(run).infer_loop(); },
      .enable_determinism = []() -> std::shared_ptr<void> {
        return std::make_shared<DeterminismGuard>();
      },
      .set_seed = interpose::set_seed,
      .seed = [] { return at::detail::getDefaultCPUGenerator().current_seed(); },
      .read_note =
          [](const char* file, const char* name) {
            const c10::IValue note = note_in(file, name);
            return note.isScalar() ? note.toScalar().toDouble() : std::nan("");
          },
      .read_text_note =
          [](const char* file, const char* name) {
            const c10::IValue note = note_in(file, name);
            return note.isString() ? note.toStringRef() : "";
          },
      .find_damage = state::find_damage};
  bridge::declare(libtorch);
  return true;
}

void watch(Run& run, Model model, const std::string& name) {
  WatchedRun::for_program(run).watch(
      std::make_shared<const hooks::ModuleTree>(model, !bridge::of(run).settings().is_idle), name);
}

void watch(Run& run, torch::optim::Optimizer& optimizer, const std::string& name) {
  WatchedRun::for_program(run).list().add(optimizer, name);
}

void watch(Run& run, const at::Tensor& tensor, const std::string& name) {
  WatchedRun::for_program(run).watch(tensor, name);
}

void unwatch(Run& run, const torch::optim::Optimizer& optimizer) noexcept {
  WatchedRun::of(run).list().remove(optimizer);
}

void watch(Run& run, torch::optim::LRScheduler& scheduler, const std::string& name) {
  WatchedRun::for_program(run).state().schedulers().add(scheduler, name);
}

void watch(Run& run, torch::optim::ReduceLROnPlateauScheduler& scheduler, const std::string& name) {
  WatchedRun::for_program(run).state().schedulers().add(scheduler, name);
}

void unwatch(Run& run, const torch::optim::LRScheduler& scheduler) noexcept {
  WatchedRun::of(run).state().schedulers().remove(&scheduler);
}

void unwatch(Run& run, const torch::optim::ReduceLROnPlateauScheduler& scheduler) noexcept {
  WatchedRun::of(run).state().schedulers().remove(&scheduler);
}

detail::DataPass& detail::begin_pass(Run& run, const std::string& name,
                                     const std::function<void(std::int64_t)>& start) {
  const Position& position = bridge::of(run).begin_pass(name);
  return WatchedRun::of(run).state().passes().begin(name, position, start);
}

void backward(Run& run, const at::Tensor& loss, const at::Tensor& gradient,
              std::optional<bool> retain_graph, bool create_graph) {
  Scope scope = run.phase(Phase::backward);
  WatchedRun::of(run).list().show(LOOPTAP_ON_LOSS, "", loss);
  loss.backward(gradient, retain_graph, create_graph);
  scope.end();
}

void log_histogram(Run& run, const std::string& name, const at::Tensor& values) {
  WatchedRun::of(run).list().show(LOOPTAP_ON_LOGGED_TENSOR, name.c_str(), values);
}

}  // namespace looptap
