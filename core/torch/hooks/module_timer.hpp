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

  // Called from autograd's hooks.
  void begin_backward(const std::shared_ptr<const TimedCall>& call);
  void end_backward(const TimedCall& call);
  /// Ends the calls that the pass has left open.
  void end_pass(int pass);

 protected:
  virtual Timing start(const TimedCall& call, bool is_backward) = 0;

 private:
  struct OpenCall {
    std::shared_ptr<const TimedCall> call;
    Timing timing;
  };
  /// The calls that one thread has open in one backward pass. Several passes may run at once, and a
  /// pass runs on one thread for each device.
  struct OpenCalls {
    int pass;
    std::thread::id thread;
    std::vector<OpenCall> calls{};
  };

  void on_enter(Frame& frame, const Frame* outer) final;
  void on_leave(Frame& frame, const Tensors& outputs) final;
  std::vector<OpenCall>* find_open(int pass);
  void open_with_outer(std::vector<OpenCall>& open, const std::shared_ptr<const TimedCall>& call);

  std::mutex open_mutex_;
  std::vector<OpenCalls> open_;
};

}  // namespace looptap::hooks
