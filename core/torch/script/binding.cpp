// Passes what a script does to the same code that follows a compiled program.
#include <c10/util/ScopeExit.h>

#include <looptap/torch/watch.hpp>

#include "bridge/script.hpp"
#include "torch/infer/observer.hpp"
#include "torch/infer/phases.hpp"
#include "torch/interpose/rebinding.hpp"
#include "torch/interpose/running_module.hpp"
#include "torch/run/watched_run.hpp"
#include "torch/tensors/script_tensors.hpp"

namespace looptap::script {
namespace {

using bridge::ScriptCall;
using bridge::ScriptTensor;
using infer::InferredLoop;
using interpose::around;
using interpose::Observer;
namespace shortcuts = interpose::shortcuts;

class ScriptsOptimizer final : public OptimizerView {
 public:
  explicit ScriptsOptimizer(const bridge::ScriptOptimizer& optimizer) : optimizer_(optimizer) {}

  const void* identity() const override { return optimizer_.address; }
  std::function<bool()> death() const override {
    return [life = optimizer_.life] { return life.expired(); };
  }
  const std::string& type() const override { return optimizer_.type; }
  std::size_t groups() const override { return optimizer_.groups.size(); }
  at::TensorList parameters(std::size_t group) const override {
    return borrowed(optimizer_.groups[group].parameters);
  }
  double learning_rate(std::size_t group) const override {
    const auto& [parameters, rate, tensor] = optimizer_.groups[group];
    // Reading one from a device would wait for it.
    const bool can_read = tensor != nullptr && is_plain(borrowed(tensor)) &&
                          borrowed(tensor).is_cpu() && borrowed(tensor).numel() == 1;
    return can_read ? borrowed(tensor).item<double>() : rate;
  }

 private:
  const bridge::ScriptOptimizer& optimizer_;
};

class ScriptsUpdate final : public bridge::ScriptUpdate {
 public:
  ScriptsUpdate(InferredLoop& loop, const OptimizerView& optimizer)
      : loop_(loop.shared_from_this()), held_(loop), update_(loop, optimizer) {}

  void enter_phase() override { update_.enter_phase(); }
  void run_closure(ScriptCall closure) override {
    update_.run_closure(closure);
    update_.enter_phase();
  }
  void finish(const bridge::ScriptOptimizer& optimizer, bool is_skipped) override {
    update_.finish(ScriptsOptimizer(optimizer), is_skipped);
  }

 private:
  std::shared_ptr<InferredLoop> loop_;
  InferredLoop::Held held_;
  infer::Update update_;
};

class Binding final : public bridge::ScriptBinding {
 public:
  explicit Binding(bridge::IsTraining is_training) : is_training_(is_training) {}

  bool is_tracing() const override {
    using Modes = c10::impl::TorchDispatchModeTLS;
    using Key = c10::impl::TorchDispatchModeKey;
    return Modes::any_modes_set() && (Modes::get_mode(Key::FAKE) || Modes::get_mode(Key::PROXY) ||
                                      Modes::get_mode(Key::FUNCTIONAL));
  }

  void as_own_time(ScriptCall work) override {
    const auto loop = InferredLoop::of_this_thread();
    if (!loop) return work();
    const infer::TimeSplit::Scope ours = loop->split.aside(infer::Share::looptap);
    work();
  }

  void forget_all() override { infer::Program::observe().reset(); }
  void see_model(const bridge::ScriptModel& model) override {
    infer::Program::observe().see_model(std::make_shared<const hooks::ModuleTree>(model));
  }
  void see_optimizer(const bridge::ScriptOptimizer& optimizer) override {
    infer::Program::observe().see_optimizer(ScriptsOptimizer(optimizer), true);
  }
  void watch(Run& run, const bridge::ScriptModel& model, const std::string& name) override {
    WatchedRun::for_program(run).watch(std::make_shared<const hooks::ModuleTree>(model), name);
  }
  void watch(Run& run, ScriptTensor tensor, const std::string& name) override {
    if (local_part(borrowed(tensor)) != nullptr) looptap::watch(run, borrowed(tensor), name);
  }

  void release_parameters(Run& run) override { WatchedRun::of(run).list().release_parameters(); }
  void without_weak_references(std::span<const ScriptTensor> tensors, ScriptCall body) override {
    // The script owns each tensor meanwhile, so the count never falls to 0.
    std::vector<c10::TensorImpl*> hidden;
    for (const at::Tensor& tensor : borrowed(tensors)) {
      while (tensor.weak_use_count() > 1)
        c10::raw::weak_intrusive_ptr::decref(hidden.emplace_back(tensor.unsafeGetTensorImpl()));
    }
    const auto restore = c10::make_scope_exit([&] {
      for (c10::TensorImpl* each : hidden) c10::raw::weak_intrusive_ptr::incref(each);
    });
    body();
  }

  void call_module(const void* module, bridge::ScriptModuleCall& call) override {
    if (shortcuts::exist() && shortcuts::see_module(module, is_training_)) {
      const interpose::RunningModule running(module);
      return call.run();
    }
    detail::ObservedCall observed(module, is_training_);
    const auto tensors_from = [&](auto add) {
      bridge::ScriptTensors tensors;
      (call.*add)(tensors);
      Tensors parts = visible_tensors(tensors);
      for (auto& [index, tensor] : parts) tensor = at::Tensor(*local_part(tensor));
      return parts;
    };
    const auto enter = [&] {
      using bridge::ScriptModuleCall;
      observed.enter(observed.needs_inputs() ? tensors_from(&ScriptModuleCall::add_inputs)
                                             : Tensors());
    };
    const bool has_entered = observed.is_wanted();
    if (has_entered) enter();
    call.run();
    if (!has_entered && !observed.is_screened()) return;
    const Tensors outputs = tensors_from(&bridge::ScriptModuleCall::add_outputs);
    if (!has_entered && !observed.becomes_wanted(outputs)) return;
    if (!has_entered) enter();
    observed.leave(outputs);
  }

  void fetch_batch(ScriptCall fetch) override { infer::follow_fetch(fetch); }
  void wait_for_device(ScriptCall wait) override { around<&Observer::around_wait>(wait); }

  void see_scaled_loss(ScriptTensor scaled, ScriptTensor loss) override {
    scaled_.reset();
    if (scaled != loss) scaled_.emplace(WeakTensor("", borrowed(scaled)), borrowed(loss));
  }
  void run_pass(const bridge::ScriptPass& pass, ScriptCall run) override {
    const at::TensorList roots = borrowed(pass.roots);
    if (shortcuts::exist() && !scaled_ && pass.stores_gradients && roots.size() == 1 &&
        shortcuts::begin_pass(roots.front())) {
      shortcuts::or_fail(run);
      return shortcuts::end_pass(roots.front());
    }
    const bool is_scaled =
        scaled_ && roots.size() == 1 && pass.roots.front() == scaled_->first.address();
    const at::Tensor loss = is_scaled ? std::move(scaled_->second) : at::Tensor();
    if (is_scaled) scaled_.reset();
    using interpose::BackwardPass;
    around<&Observer::around_pass>(
        run, pass.stores_gradients
                 ? BackwardPass{roots, is_scaled ? loss : roots}
                 : BackwardPass{roots, roots, borrowed(pass.inputs), false, pass.creates_graph});
  }
  void zero_grad(const void* optimizer, ScriptCall zero) override {
    around<&Observer::around_zero_grad>(zero, optimizer);
  }
  std::unique_ptr<bridge::ScriptUpdate> begin_update(
      const bridge::ScriptOptimizer& optimizer) override {
    scaled_.reset();
    const auto loop = InferredLoop::of_training_call(infer::TrainingCall::update);
    if (!loop) return nullptr;
    return std::make_unique<ScriptsUpdate>(*loop, ScriptsOptimizer(optimizer));
  }

  bool see_usual_zero_grad() override { return shortcuts::exist() && shortcuts::see_zero_grad(); }
  bool begin_usual_update(const void* optimizer) override {
    return shortcuts::exist() && shortcuts::begin_update(optimizer);
  }
  void end_usual_update(bool has_succeeded) override {
    has_succeeded ? shortcuts::end_update() : shortcuts::fail();
  }

 private:
  bridge::IsTraining is_training_;
  /// The latest loss that was scaled: as it is now, and as it was.
  std::optional<std::pair<WeakTensor, at::Tensor>> scaled_;
};

}  // namespace
}  // namespace looptap::script

extern "C" [[gnu::visibility("default")]] looptap::bridge::ScriptBinding* looptap_bind_script(
    looptap::bridge::IsTraining is_training) {
  looptap::interpose::rebind_libtorch();
  return new looptap::script::Binding(is_training);  // never freed: a script may train as it ends
}
