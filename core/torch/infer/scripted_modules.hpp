// Gives spans to the modules inside a TorchScript model that has no taps, and so runs as it would
// alone. At each operator, LibTorch's interpreter tells which module's code it came from.
#pragma once

#include "torch/watch/watch_list.hpp"

namespace looptap::infer {

/// It belongs to the loop's thread.
class ScriptedModules {
 public:
  /// `depth` is that of the followed calls, with this one.
  void begin_module(const void* module, int depth, const WatchList& watched);
  void end_module(int depth);

  bool wants_operator() const { return spans_ && !is_in_operator_; }
  void begin_operator();
  void end_operator(const at::RecordFunction& call);

 private:
  void leave_until(std::size_t count);

  std::shared_ptr<hooks::ModuleSpans> spans_;  // null outside such a model
  const hooks::ModuleNode* root_ = nullptr;
  int depth_ = 0;
  bool is_in_operator_ = false;
  std::vector<const hooks::ModuleNode*> entered_;
  std::optional<WeakTensor> result_;  // the last operator's
};

}  // namespace looptap::infer
