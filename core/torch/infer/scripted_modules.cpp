#include "torch/infer/scripted_modules.hpp"

namespace torch::jit {
// As in runtime/interpreter.h, which takes seconds to compile.
TORCH_API std::vector<std::string> currentModuleHierarchy();  // NOLINT(*-identifier-naming)
}  // namespace torch::jit

namespace looptap::infer {

void ScriptedModules::begin_module(const void* module, int depth, const WatchList& watched) {
  if (spans_) return;
  for (const WatchList::WatchedModel& model : watched.models()) {
    const hooks::ModuleNode* node = model.tree->find(module);
    if (node == nullptr || !node->has_hidden_children) continue;
    spans_ = model.spans;
    root_ = node;
    depth_ = depth;
  }
}

void ScriptedModules::end_module(int depth) {
  if (!spans_ || depth > depth_) return;
  leave_until(0);
  spans_ = nullptr;
  is_in_operator_ = false;
}

void ScriptedModules::begin_operator() {
  if (!spans_) return;
  is_in_operator_ = true;
  const hooks::ModuleNode* outer = root_;
  std::size_t count = 0;
  // Each is as "body(Linear)::forward". A list of modules has none, so a name may be a
  // grandchild's.
  for (const std::string& call : torch::jit::currentModuleHierarchy()) {
    const std::string name = call.substr(0, call.find('('));
    const hooks::ModuleNode* inner = nullptr;
    for (const hooks::ModuleNode* each : outer->descendants) {
      const bool has_name = each->path == name || each->path.ends_with("." + name);
      if (has_name && (inner == nullptr || each->depth < inner->depth)) inner = each;
    }
    if (inner == nullptr) continue;
    if (count < entered_.size() && entered_[count] != inner) leave_until(count);
    if (count++ == entered_.size()) spans_->enter(*entered_.emplace_back(inner), {});
    outer = inner;
  }
  leave_until(count);
}

void ScriptedModules::end_operator(const at::RecordFunction& call) {
  is_in_operator_ = false;
  if (!call.outputs().empty() && call.outputs().front().isTensor())
    result_.emplace("", call.outputs().front().toTensor());
}

void ScriptedModules::leave_until(std::size_t count) {
  Tensors outputs;
  if (at::Tensor result = result_ ? result_->lock() : at::Tensor(); result.defined())
    outputs.push_back({"", std::move(result)});
  for (; entered_.size() > count; entered_.pop_back()) spans_->leave(outputs);
}

}  // namespace looptap::infer
