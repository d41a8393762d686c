#include "torch/hooks/tree/script_taps.hpp"

#include <torch/csrc/jit/ir/ir.h>
#include <torch/csrc/jit/runtime/custom_operator.h>

#include <algorithm>
#include <looptap/torch/model.hpp>
#include <looptap/torch/observe.hpp>
#include <mutex>

#include "support/text/module_names.hpp"
#include "torch/interpose/observers.hpp"
#include "torch/interpose/signature.hpp"

namespace looptap {
namespace {

namespace jit = torch::jit;

c10::Symbol enter_symbol() { return c10::Symbol::fromQualString("looptap::enter"); }
c10::Symbol leave_symbol() { return c10::Symbol::fromQualString("looptap::leave"); }

/// It lives in the interpreter's registers from one operator to the other, so that an exception
/// between them destroys it, and so ends the call.
struct ScriptCall final : torch::CustomClassHolder {
  explicit ScriptCall(const void* module) : call(module, false) {}
  detail::ObservedCall call;
};

void enter_operator(jit::Stack& stack) {
  const c10::IValue arguments = jit::pop(stack);
  const c10::IValue self = jit::pop(stack);
  c10::IValue& result = stack.emplace_back();
  if (detail::hook_count.load(std::memory_order_relaxed) == 0) return;
  auto held = c10::make_intrusive<ScriptCall>(&self.toObjectRef());
  Tensors inputs;
  if (held->call.needs_inputs()) detail::flatten_value(arguments, "", inputs);
  held->call.enter(inputs);
  result = c10::IValue::make_capsule(std::move(held));
}

void leave_operator(jit::Stack& stack) {
  const c10::IValue results = jit::pop(stack);
  const c10::IValue held = jit::pop(stack);
  if (held.isNone()) return;
  Tensors outputs;
  detail::flatten_value(results, "", outputs);
  detail::ObservedCall& call = static_cast<ScriptCall&>(*held.toCapsule()).call;
  if (call.becomes_wanted(outputs)) call.enter({});
  call.leave(outputs);
}

void register_operators() {
  // "Conservative" tells the optimiser that they have effects, and must stay where they are.
  constexpr auto effects = c10::AliasAnalysisKind::CONSERVATIVE;
  static const jit::RegisterOperators operators(
      {jit::Operator("looptap::enter(Any self, Any arguments) -> Any", enter_operator, effects),
       jit::Operator("looptap::leave(Any call, Any results) -> ()", leave_operator, effects)});
}

bool is_forward(const std::string& name) {
  constexpr std::string_view forward = "forward";
  return name.starts_with(forward) &&
         name.find_first_not_of("_0123456789", forward.size()) == std::string::npos;
}

void tap_graph(jit::Graph& graph) {
  jit::Node* arguments = graph.prependNode(graph.createTuple(graph.inputs().slice(1)));
  jit::Node* enter = graph.create(enter_symbol(), {graph.inputs()[0], arguments->output()});
  enter->insertAfter(arguments)->output()->setType(c10::AnyType::get());
  graph.appendNode(graph.create(leave_symbol(), {enter->output(), graph.outputs()[0]}, 0));
}

/// A method that runs a copy of its graph, which has the taps. All that reads the method, to save,
/// clone, freeze or export it, finds the graph as the program made it.
class TappedMethod final : public jit::GraphFunction {
 public:
  explicit TappedMethod(const jit::GraphFunction& plain)
      : GraphFunction(plain.qualname(), plain.graph(), nullptr) {
    GraphFunction::setSchema(plain.getSchema());
  }

  void run(jit::Stack& stack) override { tapped().run(stack); }
  c10::intrusive_ptr<c10::ivalue::Future> runAsync(jit::Stack& stack,
                                                   jit::TaskLauncher launcher) override {
    return tapped().runAsync(stack, std::move(launcher));
  }
  using GraphFunction::call;
  bool call(jit::Stack& stack, std::optional<std::size_t> bail_out,
            c10::function_ref<void(const jit::Code&)> use) override {
    return tapped().call(stack, bail_out, use);
  }

 private:
  jit::GraphFunction& tapped() {
    const std::scoped_lock lock(mutex_);
    if (tapped_) return *tapped_;
    const std::shared_ptr<jit::Graph> copy = graph()->copy();
    inline_tapped_calls(*copy->block());
    if (is_forward(name())) tap_graph(*copy);
    return tapped_.emplace(qualname(), copy, nullptr);
  }

  /// LibTorch would inline the graphs that have no taps.
  static void inline_tapped_calls(jit::Block& block) {
    const std::vector<jit::Node*> nodes(block.nodes().begin(), block.nodes().end());
    for (jit::Node* node : nodes) {
      for (jit::Block* inner : node->blocks()) inline_tapped_calls(*inner);
      if (node->kind() != c10::prim::CallMethod) continue;
      const auto type = node->input(0)->type()->cast<c10::ClassType>();
      jit::Function* callee = type ? type->findMethod(node->s(c10::attr::name)) : nullptr;
      if (auto* method = dynamic_cast<TappedMethod*>(callee))
        jit::inlineCallTo(node, &method->tapped(), /*use_graph=*/false);
    }
  }

  std::mutex mutex_;
  std::optional<jit::GraphFunction> tapped_;
};

bool lacks_taps(jit::Function* method) {
  return method->isGraphFunction() && dynamic_cast<TappedMethod*>(method) == nullptr;
}

void tap_methods(c10::ClassType& type) {
  for (jit::Function* plain : std::vector(type.methods())) {
    if (!lacks_taps(plain)) continue;  // modules of one type share their methods
    const auto method = std::make_shared<TappedMethod>(jit::toGraphFunction(*plain));
    // A compilation unit owns a type's methods, but takes only graphs. This one keeps `method`.
    type.compilation_unit()->create_function(c10::QualifiedName(plain->qualname(), "tapped"),
                                             {method, method->graph().get()});
    type.unsafeRemoveMethod(plain->name());
    type.addMethod(method.get());
  }
}

/// A frozen module has no mode.
bool is_script_training(const void* module) {
  const auto& object = *static_cast<const c10::ivalue::Object*>(module);
  const std::optional<std::size_t> slot = object.type()->findAttributeSlot("training");
  return slot ? object.getSlot(*slot).toBool() : c10::GradMode::is_enabled();
}

}  // namespace

// A model without taps is seen only from outside, as the program calls one of its methods.
LOOPTAP_INTERPOSE(
    "_ZNK5torch3jit6MethodclESt6vectorIN3c106IValueESaIS4_EERKSt13unordered_mapINSt7__cxx1112basic_"
    "stringIcSt11char_traitsIcESaIcEEES4_St4hashISD_ESt8equal_toISD_ESaISt4pairIKSD_S4_EEE",
    c10::IValue, call_script_method, const jit::Method* self, jit::Stack arguments,
    const jit::Kwargs& keywords) {
  if (detail::hook_count.load(std::memory_order_relaxed) == 0 || !lacks_taps(&self->function()))
    return real_call_script_method()(self, std::move(arguments), keywords);
  jit::Module module = self->owner();
  interpose::before<&interpose::Observer::before_script_method>(module, module._ivalue().get());
  detail::ObservedCall call(module._ivalue().get(), is_script_training);
  const bool has_entered = call.is_wanted();
  Tensors inputs;
  if (call.needs_inputs()) detail::flatten(arguments, "", inputs);
  if (has_entered) call.enter(inputs);
  c10::IValue result = real_call_script_method()(self, std::move(arguments), keywords);
  if (!has_entered && !call.is_screened()) return result;
  Tensors outputs;
  detail::flatten(result, "", outputs);
  if (call.becomes_wanted(outputs)) call.enter({});
  call.leave(outputs);
  return result;
}

void detail::flatten_value(const c10::IValue& value, const std::string& index, Tensors& out) {
  const auto items = [&](c10::ArrayRef<c10::IValue> all) {
    for (std::size_t i = 0; i < all.size(); ++i) {
      flatten_value(all[i], join_path(index, std::to_string(i)), out);
    }
  };
  if (value.isTensor()) {
    detail::flatten(value.toTensor(), index, out);
  } else if (value.isTuple()) {
    items(value.toTupleRef().elements().asArrayRef());
  } else if (value.isList()) {
    items(value.toListRef());
  } else if (value.isGenericDict()) {
    for (const auto& entry : value.toGenericDict()) {
      const c10::IValue& key = entry.key();
      flatten_value(entry.value(),
                    join_path(index, key.isString() ? key.toStringRef() : c10::str(key)), out);
    }
  }
}

std::vector<std::shared_ptr<jit::Graph>> hooks::forward_graphs(const jit::Module& module) {
  std::vector<std::shared_ptr<jit::Graph>> graphs;
  for (const jit::Method& method : module.get_methods()) {
    if (is_forward(method.name())) graphs.push_back(method.graph());
  }
  return graphs;
}

void hooks::add_script_taps(jit::Module& module) {
  bool is_tapped = true;
  for (const jit::Module& part : module.modules())
    is_tapped = is_tapped && std::ranges::none_of(part.type()->methods(), lacks_taps);
  if (is_tapped) return;
  register_operators();
  module = module.clone(/*inplace=*/true);
  for (const jit::Module& part : module.modules()) tap_methods(*part.type());
}

jit::Module without_hooks(const jit::Module& module) { return module.clone(/*inplace=*/true); }

}  // namespace looptap
