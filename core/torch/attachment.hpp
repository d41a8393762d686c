// One observer's hooks on one model: the calls that each thread is in, Sequentials among them.
#pragma once

#include <looptap/run/span.hpp>
#include <map>
#include <mutex>
#include <thread>

#include "module_tree.hpp"

namespace looptap::hooks {

struct TimedCall;

struct Frame {
  const ModuleNode* node = nullptr;
  Tensors inputs{};
  bool is_inferred = false;
  std::size_t next_child = 0;  // of a Sequential

  // For ModuleSpans.
  Span span{};
  std::shared_ptr<const TimedCall> timed{};
};

class Attachment : public std::enable_shared_from_this<Attachment> {
 public:
  /// Throws Error if the program is linked in a way that hides modules.
  Attachment(torch::nn::Module& model, const ModuleFilter& filter);
  Attachment(const Attachment&) = delete;
  Attachment& operator=(const Attachment&) = delete;
  virtual ~Attachment() = default;

  void attach();
  void detach() noexcept;
  static std::vector<std::shared_ptr<Attachment>> all();
  static std::vector<std::shared_ptr<Attachment>> wanting(const torch::nn::Module* module,
                                                          bool is_built_in);

  virtual bool needs_inputs() const { return false; }
  void enter(const torch::nn::Module* module, const Tensors& inputs);
  void leave(const Tensors& outputs);
  /// In place of leave(), when the call has thrown.
  void fail() noexcept;
  bool is_in_a_call();
  void tap(const std::string& name, const at::Tensor& tensor);
  /// Forgets the Sequentials that this thread began and did not run to their end.
  void drop_inferred_calls();

  const ModuleTree& tree() const { return tree_; }
  std::vector<const ModuleNode*> never_fired() const;

 protected:
  virtual bool is_listening() const { return true; }
  virtual void on_enter(Frame& /*frame*/, const Frame* /*caller*/) {}
  virtual void on_leave(Frame& /*frame*/, const Tensors& /*outputs*/) {}
  /// If it needs inputs, for the modules that the filter chose.
  virtual void on_call(const ModuleCall& /*call*/) {}

 private:
  using Stack = std::vector<Frame>;
  /// The calling thread's, which only that thread touches. Null while it is empty.
  Stack* find_stack();
  Stack& make_stack();
  void release_if_empty(const Stack& stack);

  void push(Stack& stack, const ModuleNode& node, const Tensors& inputs, bool is_inferred);
  void infer_sequentials(Stack& stack, const ModuleNode& node, const Tensors& inputs);

  ModuleTree tree_;
  std::mutex mutex_;
  std::map<std::thread::id, Stack> stacks_;
};

}  // namespace looptap::hooks
