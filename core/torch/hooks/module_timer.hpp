// Finds where each call of a module begins and ends, forward and backward.
#pragma once

#include "torch/hooks/attachment.hpp"

namespace looptap::hooks {

/// One call of a module, which lives as long as the autograd nodes that it made.
struct TimedCall {
  const ModuleNode* node;
  std::shared_ptr<const TimedCall> outer;
};

class ModuleTimer : public Attachment {
 public:
  using Attachment::Attachment;

  /// Ends what an exception has left open.
  void end_step();

  // From autograd's hooks.
  void begin_backward(const std::shared_ptr<const TimedCall>& call);
  void end_backward(const TimedCall& call);

 protected:
  virtual Timing start(const TimedCall& call, bool is_backward) = 0;

 private:
  struct OpenCall {
    std::shared_ptr<const TimedCall> call;
    Timing timing;
  };
  struct OpenCalls {
    std::thread::id thread;  // each device has an autograd thread
    std::vector<OpenCall> calls{};
  };

  void on_enter(Frame& frame, const Frame* outer) final;
  void on_leave(Frame& frame, const Tensors& outputs) final;
  std::vector<OpenCall>& open_on_this_thread();
  void open_with_outer(std::vector<OpenCall>& open, const std::shared_ptr<const TimedCall>& call);
  void end_all_backward();

  std::mutex open_mutex_;
  std::vector<OpenCalls> open_;
  bool is_in_backward_ = false;
};

}  // namespace looptap::hooks
