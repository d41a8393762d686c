// Times each module of a watched model, forward and backward, in the steps that are recorded.
#pragma once

#include <looptap/run/run.hpp>

#include "attachment.hpp"

namespace looptap::hooks {

/// One call of a module, which lives as long as the autograd nodes that it made.
struct TimedCall {
  const ModuleNode* node;
  std::shared_ptr<const TimedCall> caller;
  /// LibTorch numbers a thread's autograd nodes in order, and runs them in the opposite order.
  std::uint64_t first_autograd_node;
};

class ModuleSpans final : public Attachment {
 public:
  ModuleSpans(const Run& run, torch::nn::Module& model, const std::string& model_name);

  /// On the loop's thread, after each step.
  void end_step();
  /// Names the modules that the recorded steps did not show, or "".
  std::string report() const;

  // From autograd's hooks.
  void begin_backward(const std::shared_ptr<const TimedCall>& call);
  void end_backward(const TimedCall& call);

 private:
  struct OpenCall {
    std::shared_ptr<const TimedCall> call;
    Span span;
  };
  struct Names {
    explicit Names(const std::string& module)
        : label(module), forward("forward/" + module), backward("backward/" + module) {}

    std::string label;
    std::string forward;
    std::string backward;
    // Looking a name up would miss the cache each time, after a layer's arithmetic.
    detail::SpanSite forward_site{forward.c_str(), "module"};
    detail::SpanSite backward_site{backward.c_str(), "module"};
  };

  bool is_listening() const override { return run_.is_recording(); }
  void on_enter(Frame& frame, const Frame* caller) override;
  void on_leave(Frame& frame, const Tensors& outputs) override;
  void open_with_callers(std::vector<OpenCall>& open, const std::shared_ptr<const TimedCall>& call);
  void end_all_backward();
  std::weak_ptr<ModuleSpans> weak_self() {
    return std::static_pointer_cast<ModuleSpans>(shared_from_this());
  }

  const Run& run_;
  std::deque<Names> names_;

  std::mutex mutex_;
  std::map<std::thread::id, std::vector<OpenCall>> open_;  // each device has an autograd thread
};

}  // namespace looptap::hooks
