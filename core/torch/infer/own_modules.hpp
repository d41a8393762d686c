// Gives spans to modules of the program's own classes, whose forward cannot be interposed.
//
// At each operator and each built-in module, the stack shows which classes' forwards are running.
// The modules and parameters that such a call uses show which instance it is. Where a forward is
// not on the stack, because it was inlined or has no symbol, its children stand for it.
#pragma once

#include <looptap/run/run.hpp>

#include "torch/hooks/forward_frames.hpp"
#include "torch/hooks/module_spans.hpp"

namespace looptap::infer {

/// It belongs to the loop's thread.
class OwnModules {
 public:
  explicit OwnModules(const Run& run) : run_(run) {}

  void set_models(std::vector<std::shared_ptr<hooks::ModuleSpans>> models);
  bool is_wanted() const { return !models_.empty() && (is_learning_ || run_.is_recording()); }

  /// An operator begins, or if `module` is not null, that built-in module.
  void begin(const void* module) {
    if (is_wanted()) follow(module);
  }
  void see_result(const at::Tensor& result, const torch::autograd::Node& node) {
    if (!calls_.empty() || !entered_.empty()) note_result(result, node);
  }
  void end() {
    if (!entered_.empty()) pause();
  }
  /// A module with a LOOPTAP_FORWARD line, which needs no inference.
  void begin_marked(const void* module);
  void end_marked(const void* module);

  /// No forward can be running now.
  void end_calls();
  void end_step();
  /// Returns what the user should know, or "".
  std::string close();

 private:
  struct Module {
    hooks::ModuleSpans* model = nullptr;
    const hooks::ModuleNode* node = nullptr;

    explicit operator bool() const { return node != nullptr; }
    bool contains(const Module& other) const {
      return node == other.node || node->descendants.contains(other.node);
    }
  };
  /// A forward that is on the stack.
  struct Call {
    hooks::ForwardFrame frame;
    std::uint64_t key = 0;  // the same for the same call in every step
    std::uint64_t first_stack = 0;
    Module module{};
    c10::SmallVector<std::uint64_t, 8> inner_sites{};  // of the calls that it has made
  };
  /// A module whose span is open.
  struct Entered {
    Module module;
    std::size_t first_frame;              // in its model's stack of calls
    std::optional<std::uint64_t> site{};  // empty if only its children show it
    bool is_marked = false;
    bool is_running = true;
    const hooks::ModuleNode* first_child = nullptr;
    std::optional<WeakTensor> result{};
    std::chrono::nanoseconds paused_at{};  // in the thread's CPU time
  };

  void follow(const void* module);
  Module find(const void* module) const;
  void match_calls(const hooks::ForwardFrames& stack, const Module& used);
  void push_call(const hooks::ForwardFrame& frame, std::uint64_t stack);
  void identify_calls(const Module& used);
  const Call* call_of(const Module& module) const;
  bool has_ended(const Entered& entered, const Module& current, bool is_module) const;
  void enter_down_to(const Module& module, bool trusts_stack);
  void leave();
  void resume();
  void pause();
  void note_result(const at::Tensor& result, const torch::autograd::Node& node);

  const Run& run_;
  std::vector<std::shared_ptr<hooks::ModuleSpans>> models_;
  hooks::ForwardFinder finder_;
  bool is_learning_ = false;  // stacks are taken in a model's first step, to name them in time
  std::vector<Call> calls_;
  c10::SmallVector<std::uint64_t, 8> outermost_sites_;
  std::unordered_map<std::uint64_t, Module> modules_by_key_;
  std::vector<Entered> entered_;
  std::optional<WeakTensor> last_result_;
  bool has_used_stacks_ = false;
  bool has_used_children_ = false;
};

}  // namespace looptap::infer
