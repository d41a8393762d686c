#include <ATen/Context.h>

#include <cstdlib>
#include <looptap/torch/debugging.hpp>

#include "support/debug/dumper.hpp"
#include "support/debug/nan_finder.hpp"
#include "support/debug/print_forward.hpp"
#include "torch/hooks/module_events.hpp"
#include "torch/tensors/tensor_table.hpp"

namespace looptap {
namespace {

constexpr const char* cublas_variable = "CUBLAS_WORKSPACE_CONFIG";

std::shared_ptr<bridge::TensorHook> make_hook(
    std::uint32_t moments, std::function<void(const looptap_tensor_event&)> deliver) {
  auto hook = std::make_shared<bridge::TensorHook>();
  hook->moments = moments;
  hook->deliver = std::move(deliver);
  return hook;
}

std::shared_ptr<hooks::ModuleEvents> events_of(Model model,
                                               std::shared_ptr<bridge::TensorHook> hook,
                                               const ModuleFilter& filter) {
  return std::make_shared<hooks::ModuleEvents>(std::make_shared<hooks::ModuleTree>(model), "",
                                               std::move(hook), filter, true);
}

/// Without a run there are no steps, so each call of the module that ran first begins one.
class NanHooks {
 public:
  NanHooks(bool raises, bool is_filtered)
      : finder_(tensor_table(), {.is_filtered = is_filtered}), raises_(raises) {}

  void see(const looptap_tensor_event& event) {
    if (event.moment == LOOPTAP_ON_INPUTS && begins_step(event.path)) {
      const auto late = finder_.catch_up();
      finder_.begin_step(steps_++);
      report(late);
    }
    report(event.moment == LOOPTAP_ON_BACKWARD_END ? finder_.catch_up() : finder_.see(event));
  }

 private:
  /// A module's path keeps its address.
  bool begins_step(const char* path) {
    const char* first = nullptr;
    return first_path_.compare_exchange_strong(first, path) || first == path;
  }

  void report(const std::optional<Fault>& fault) const {
    if (fault && raises_) throw Error("nan: " + fault->message());
    if (fault && fault->is_news) bridge::print_error("nan: " + fault->message());
  }

  NanFinder finder_;
  bool raises_;
  std::atomic<const char*> first_path_{nullptr};
  std::atomic<std::int64_t> steps_{0};
};

}  // namespace

HookHandle register_nan_hooks(Model model, bool raise_exception, const ModuleFilter& filter) {
  const auto state = std::make_shared<NanHooks>(raise_exception, static_cast<bool>(filter));
  const auto see = [state](const looptap_tensor_event& event) { state->see(event); };
  return events_of(model, make_hook(NanFinder::moments, see), filter)->attach_for_user();
}

HookHandle register_print_forward_hooks(Model model, bool print_shape_only,
                                        const ModuleFilter& filter) {
  const auto print = [print_shape_only](const looptap_tensor_event& event) {
    print_forward({tensor_table(), event}, print_shape_only, "");
  };
  return events_of(model, make_hook(LOOPTAP_ON_OUTPUTS, print), filter)->attach_for_user();
}

DeterminismGuard::DeterminismGuard()
    : cudnn_deterministic_(at::globalContext().deterministicCuDNN()),
      cudnn_benchmark_(at::globalContext().benchmarkCuDNN()),
      algorithms_(at::globalContext().deterministicAlgorithms()),
      warn_only_(at::globalContext().deterministicAlgorithmsWarnOnly()) {
  if (const char* workspace = std::getenv(cublas_variable)) cublas_workspace_ = workspace;
  at::globalContext().setDeterministicCuDNN(true);
  at::globalContext().setBenchmarkCuDNN(false);
  at::globalContext().setDeterministicAlgorithms(true, false);
  setenv(cublas_variable, ":4096:8", 1);
}

DeterminismGuard::~DeterminismGuard() {
  at::globalContext().setDeterministicCuDNN(cudnn_deterministic_);
  at::globalContext().setBenchmarkCuDNN(cudnn_benchmark_);
  at::globalContext().setDeterministicAlgorithms(algorithms_, warn_only_);
  if (cublas_workspace_) {
    setenv(cublas_variable, cublas_workspace_->c_str(), 1);
  } else {
    unsetenv(cublas_variable);
  }
}

struct DumpContext::State {
  State(const std::filesystem::path& outdir, const DumpOptions& options)
      : dumper(tensor_table(),
               {outdir, options.buffer_steps, options.max_memory,
                options.overwrite ? LOOPTAP_IF_EXISTS_OVERWRITE : LOOPTAP_IF_EXISTS_ERROR}),
        filter(options.filter) {}

  /// A failure waits for a call that may throw: training must not be cut short in mid-step.
  template <class Body>
  void deferring(const Body& body) noexcept {
    try {
      body();
    } catch (const std::exception& error) {
      const std::scoped_lock lock(mutex);
      if (failure.empty()) failure = error.what();
    }
  }
  void raise_deferred() {
    const std::scoped_lock lock(mutex);
    if (!failure.empty()) throw Error("dump: " + std::exchange(failure, ""));
  }

  Dumper dumper;
  ModuleFilter filter;
  std::shared_ptr<bridge::TensorHook> hook;
  std::shared_ptr<hooks::ModuleEvents> events;
  HookHandle handle;
  std::int64_t steps = 0;
  std::mutex mutex;
  std::string failure;
};

DumpContext::DumpContext(const std::filesystem::path& outdir, Model model,
                         const DumpOptions& options) {
  if (options.buffer_steps.value_or(1) < 1 || options.max_memory < 1) {
    throw Error("buffer_steps and max_memory must be at least 1");
  }
  try {
    state_ = std::make_shared<State>(std::filesystem::absolute(outdir), options);
  } catch (const std::system_error& error) {
    throw Error(error.what());
  }
  state_->hook = make_hook(Dumper::moments, [weak = std::weak_ptr(state_)](const auto& event) {
    if (const auto state = weak.lock()) state->deferring([&] { state->dumper.see(event); });
  });
  state_->hook->is_on = false;
  setup_hooks(model);
}

DumpContext::~DumpContext() {
  disable_collection();
  state_->deferring([&] { state_->dumper.flush(); });
  if (!state_->failure.empty()) bridge::print_error("dump: " + state_->failure);
}

void DumpContext::setup_hooks(Model model) {
  auto events = events_of(model, state_->hook, state_->filter);
  state_->handle = events->attach_for_user();
  state_->events = std::move(events);
  state_->events->begin_step();
}

void DumpContext::enable_collection() {
  if (state_->hook->is_on) return;
  state_->deferring([&] { state_->dumper.begin_step(state_->steps); });
  state_->raise_deferred();
  ++state_->steps;
  state_->hook->is_on = true;
  state_->events->begin_step();
}

void DumpContext::disable_collection() noexcept {
  state_->hook->is_on = false;
  state_->deferring([&] { state_->dumper.end_step(); });
}

void DumpContext::flush() {
  state_->deferring([&] { state_->dumper.flush(); });
  state_->raise_deferred();
}

}  // namespace looptap
