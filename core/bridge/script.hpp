// How an interpreter's side, which has no LibTorch, tells the LibTorch binding what a script does.
// All of these are called with the interpreter locked, and pass on what their callbacks throw.
#pragma once

#include <looptap/run/run.hpp>
#include <span>

namespace looptap::bridge {

/// A c10::TensorImpl that the script keeps alive during the call.
using ScriptTensor = void*;
using ScriptTensors = std::vector<std::pair<std::string, ScriptTensor>>;
/// It expires when the script's object is destroyed.
using ScriptLife = std::weak_ptr<const void>;

struct ScriptModule {
  const void* address;
  ScriptLife life;
  std::string type;
  bool has_forward;
  bool is_torchscript;
  ScriptTensors parameters;
  ScriptTensors buffers;
  /// Each has a name, and its place in the model.
  std::vector<std::pair<std::string, std::size_t>> children;
};
/// The first is the model itself.
using ScriptModel = std::vector<ScriptModule>;

struct ScriptOptimizer {
  struct Group {
    std::vector<ScriptTensor> parameters;
    double learning_rate;
    ScriptTensor learning_rate_tensor;  ///< if it is one
  };
  const void* address;
  ScriptLife life;
  std::string type;
  std::vector<Group> groups;
};

/// Borrows something that can be called, as c10::function_ref does.
class ScriptCall {
 public:
  template <class Body>
  ScriptCall(const Body& body)
      : body_(&body), call_([](const void* it) { (*static_cast<const Body*>(it))(); }) {}
  void operator()() const { call_(body_); }

 private:
  const void* body_;
  void (*call_)(const void*);
};

class ScriptModuleCall {
 public:
  virtual void add_inputs(ScriptTensors& tensors) const = 0;
  virtual void run() = 0;
  virtual void add_outputs(ScriptTensors& tensors) const = 0;

 protected:
  ~ScriptModuleCall() = default;
};

struct ScriptPass {
  std::vector<ScriptTensor> roots;
  std::vector<ScriptTensor> inputs;
  bool stores_gradients;  ///< and does not return them
  bool creates_graph;
};

/// An optimizer's step that is under way. If it is destroyed before finish(), the step has failed.
class ScriptUpdate {
 public:
  virtual ~ScriptUpdate() = default;

  /// The optimizer begins its own work. With a closure, that is when the closure first returns.
  virtual void enter_phase() = 0;
  virtual void run_closure(ScriptCall closure) = 0;
  /// `is_skipped` says that it has left the parameters alone, since the gradients overflowed.
  virtual void finish(const ScriptOptimizer& optimizer, bool is_skipped) = 0;
};

class ScriptBinding {
 public:
  /// Whether a compiler is running the script's code on stand-ins for tensors.
  virtual bool is_tracing() const = 0;

  /// The time that `work` takes is looptap's, and what it does is not followed.
  virtual void as_own_time(ScriptCall work) = 0;

  /// For a new run, which must not wait for the optimizers of an earlier one.
  virtual void forget_all() = 0;
  /// A model that the script may be about to train.
  virtual void see_model(const ScriptModel& model) = 0;
  virtual void see_optimizer(const ScriptOptimizer& optimizer) = 0;
  virtual void watch(Run& run, const ScriptModel& model, const std::string& name) = 0;
  virtual void watch(Run& run, ScriptTensor tensor, const std::string& name) = 0;

  /// Lets go of the parameters that plugins were shown, so that the script is their only owner.
  virtual void release_parameters(Run& run) = 0;
  /// Runs `body`, which must only swap these tensors, with their weak references hidden.
  virtual void without_weak_references(std::span<const ScriptTensor> tensors, ScriptCall body) = 0;

  virtual void call_module(const void* module, ScriptModuleCall& call) = 0;
  virtual void fetch_batch(ScriptCall fetch) = 0;
  virtual void wait_for_device(ScriptCall wait) = 0;
  /// `scaled` is `loss` times a number that keeps small gradients from vanishing.
  virtual void see_scaled_loss(ScriptTensor scaled, ScriptTensor loss) = 0;
  virtual void run_pass(const ScriptPass& pass, ScriptCall run) = 0;
  /// `optimizer` is null if a module does it.
  virtual void zero_grad(const void* optimizer, ScriptCall zero) = 0;
  /// Null while another thread is running the loop, and inside another update.
  virtual std::unique_ptr<ScriptUpdate> begin_update(const ScriptOptimizer& optimizer) = 0;

  // A usual light step takes these in place of the calls above. Each returns whether it does.
  virtual bool see_usual_zero_grad() = 0;
  /// For an update that has no closure, and is not skipped.
  virtual bool begin_usual_update(const void* optimizer) = 0;
  virtual void end_usual_update(bool has_succeeded) = 0;

 protected:
  ~ScriptBinding() = default;
};

/// Whether the module at this address is in training mode.
using IsTraining = bool (*)(const void* module);

/// The type of `looptap_bind_script`, which the binding exports. Call it once. It throws Error.
using BindScript = ScriptBinding*(IsTraining is_training);

}  // namespace looptap::bridge
