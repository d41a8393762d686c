#include "torch/hooks/script_taps.hpp"

#include <torch/csrc/jit/ir/ir.h>
#include <torch/csrc/jit/runtime/custom_operator.h>

#include <algorithm>
#include <looptap/torch/model.hpp>
#include <looptap/torch/observe.hpp>

#include "common/module_names.hpp"
#include "config/module_patterns.hpp"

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
  static_cast<ScriptCall&>(*held.toCapsule()).call.leave(outputs);
}

void register_operators() {
  // "Conservative" tells the optimiser that they have effects, and must stay where they are.
  constexpr auto effects = c10::AliasAnalysisKind::CONSERVATIVE;
  static const jit::RegisterOperators operators(
      {jit::Operator("looptap::enter(Any self, Any arguments) -> Any", enter_operator, effects),
       jit::Operator("looptap::leave(Any call, Any results) -> ()", leave_operator, effects)});
}

jit::Node* find_tap(jit::Graph& graph, c10::Symbol kind) {
  for (jit::Node* node : graph.nodes()) {
    if (node->kind() == kind) return node;
  }
  return nullptr;
}

void tap_graph(jit::Graph& graph) {
  if (find_tap(graph, enter_symbol()) != nullptr) return;  // modules of one type share their graphs
  jit::Node* arguments = graph.prependNode(graph.createTuple(graph.inputs().slice(1)));
  jit::Node* enter = graph.create(enter_symbol(), {graph.inputs()[0], arguments->output()});
  enter->insertAfter(arguments)->output()->setType(c10::AnyType::get());
  graph.appendNode(graph.create(leave_symbol(), {enter->output(), graph.outputs()[0]}, 0));
}

void untap_graph(jit::Graph& graph) {
  jit::Node* leave = find_tap(graph, leave_symbol());
  if (leave == nullptr) return;
  jit::Node* enter = leave->input(0)->node();
  for (jit::Node* node : {leave, enter, enter->input(1)->node()}) node->destroy();
}

jit::Module edited_clone(const jit::Module& module, void (*edit)(jit::Graph&)) {
  register_operators();
  jit::Module clone = module.clone(/*inplace=*/true);
  for (const jit::Module& part : clone.modules()) {
    for (const auto& graph : hooks::forward_graphs(part)) edit(*graph);
  }
  return clone;
}

}  // namespace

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
  constexpr std::string_view forward = "forward";
  std::vector<std::shared_ptr<jit::Graph>> graphs;
  for (const jit::Method& method : module.get_methods()) {
    const std::string& name = method.name();
    if (name.starts_with(forward) &&
        name.find_first_not_of("_0123456789", forward.size()) == std::string::npos) {
      graphs.push_back(method.graph());
    }
  }
  return graphs;
}

void hooks::add_script_taps(jit::Module& module) {
  for (const jit::Module& part : module.modules()) {
    for (const auto& graph : forward_graphs(part)) {
      if (find_tap(*graph, enter_symbol()) != nullptr) continue;
      module = edited_clone(module, tap_graph);
      return;
    }
  }
}

jit::Module without_hooks(const jit::Module& module) { return edited_clone(module, untap_graph); }

}  // namespace looptap
