// One observer's hooks on one model: the calls that each thread is in, Sequentials among them.
#pragma once

#include <torch/csrc/autograd/function.h>  // an Edge can be destroyed only with Node complete

#include <looptap/run/span.hpp>
#include <looptap/torch/hooks.hpp>
#include <map>
#include <mutex>
#include <thread>

#include "torch/hooks/tree/module_tree.hpp"
#include "torch/interpose/running_module.hpp"

namespace looptap::hooks {

struct TimedCall;

using interpose::running_module;

/// Times its own lifetime, in one of two ways.
struct Timing {
  Span span{};
  std::shared_ptr<void> stopwatch{};
};

struct Frame {
  const ModuleNode* node = nullptr;
  Tensors inputs{};
  bool is_inferred = false;
  std::size_t next_child = 0;  // of a Sequential
  /// The module whose code made this call. It is never a Sequential, whose calls are inferred.
  const ModuleNode* caller = nullptr;
  /// LibTorch numbers a thread's autograd nodes in order, and runs them in the opposite order.
  std::uint64_t first_autograd_node = 0;

  // For ModuleTimer.
  Timing timing{};
  std::shared_ptr<const TimedCall> timed{};

  // For ModuleEvents.
  struct InputEdge {
    std::size_t input;
    std::int64_t version;
    torch::autograd::Edge edge;
    torch::autograd::Edge base_edge;  // if it is a view of a whole tensor
  };
  std::int64_t call = 0;
  c10::SmallVector<InputEdge, 1> input_edges{};
};

class Attachment : public std::enable_shared_from_this<Attachment> {
 public:
  /// Throws Error if the program is linked in a way that hides modules. One that `sees_tensors` is
  /// given inputs, finished calls and taps.
  Attachment(std::shared_ptr<const ModuleTree> tree, const ModuleFilter& filter, bool sees_tensors);
  Attachment(const Attachment&) = delete;
  Attachment& operator=(const Attachment&) = delete;
  virtual ~Attachment() = default;

  void attach();
  virtual void detach() noexcept;
  /// Attaches it until the handle goes. Throws Error if its filter passed nothing.
  HookHandle attach_for_user();

  bool sees_tensors() const { return sees_tensors_; }
  /// The module's node, if this call of it is to be reported here.
  const ModuleNode* wanted_node(const void* module, bool is_built_in);
  void enter(const ModuleNode& node, const Tensors& inputs);
  /// A call that `was_inferred` is one that other attachments do not see.
  void leave(const Tensors& outputs, bool was_inferred = false);
  /// Call it instead of leave() when the forward has thrown.
  void fail() noexcept;
  /// Forgets the Sequentials that this thread began and did not run to their end.
  void drop_inferred_calls();
  static void tap(const std::string& name, const at::Tensor& tensor);

  const ModuleTree& tree() const { return *tree_; }
  bool is_chosen(const ModuleNode& node) const { return chosen_[node.index] != 0; }
  std::vector<std::string> never_fired() const;

 protected:
  virtual bool is_listening() const { return true; }
  /// Asked as a module is called, if it is listening.
  virtual bool wants_call() const { return true; }
  /// `outer` is the frame below it.
  virtual void on_enter(Frame& /*frame*/, const Frame* /*outer*/) {}
  /// Must not throw.
  virtual void on_leave(Frame& /*frame*/, const Tensors& /*outputs*/) {}
  /// Called after each call of a module that the filter chose.
  virtual void on_call(const Frame& /*frame*/, const Tensors& /*outputs*/) {}
  /// `around` is null outside all modules.
  virtual void on_tap(const ModuleNode* /*around*/, const std::string& /*name*/,
                      const at::Tensor& /*tensor*/) {}

  virtual bool is_observable(const ModuleNode& node) const { return node.is_observable(false); }

  using Stack = std::vector<Frame>;
  /// The calling thread's stack of calls, which no other thread touches.
  Stack& stack();

  std::vector<char> chosen_;

 private:
  const ModuleNode* expected_child(const Frame& frame, const ModuleNode& node) const;
  bool continues(const Frame& frame, const ModuleNode& node) const;
  void release_if_empty(const Stack& stack);

  void push(Stack& stack, const ModuleNode& node, const Tensors& inputs, bool is_inferred);
  void infer_sequentials(Stack& stack, const ModuleNode& node, const Tensors& inputs);

  std::shared_ptr<const ModuleTree> tree_;
  const bool sees_tensors_;
  bool is_for_user_ = false;
  // The thread that attached, which runs most calls, finds its stack without a lock.
  const std::thread::id first_thread_ = std::this_thread::get_id();
  Stack first_stack_;
  std::mutex mutex_;
  std::map<std::thread::id, Stack> stacks_;
};

}  // namespace looptap::hooks
