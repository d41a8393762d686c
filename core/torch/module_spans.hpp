// Times each module of a watched model, forward and backward, in the steps that are recorded.
#pragma once

#include <looptap/run/run.hpp>

#include "attachment.hpp"

namespace looptap::hooks {

class ModuleSpans final : public Attachment {
 public:
  ModuleSpans(const Run& run, torch::nn::Module& model, const std::string& model_name);
  ~ModuleSpans() override;

  /// On the loop's thread, after each step.
  void end_step();
  /// Names the modules that the recorded steps did not show, or "".
  std::string report() const;

 private:
  /// The autograd nodes that one call made. LibTorch numbers them in order, on each thread.
  struct Call {
    std::uint64_t first;
    std::uint64_t end;
    const ModuleNode* node;
  };
  struct OpenCall {
    Call call;
    Span span;
  };
  struct Names {
    std::string label;
    std::string forward;
    std::string backward;
  };
  class BackwardWatcher;

  bool is_listening() const override { return run_.is_recording(); }
  void on_enter(Frame& frame) override;
  void on_leave(Frame& frame) override;
  /// Whether a span is open now that was not before.
  bool on_autograd_node(std::uint64_t forward_thread, std::uint64_t number);
  void end_backward();

  const Run& run_;
  std::vector<Names> names_;

  std::mutex mutex_;
  /// By LibTorch's id of the forward's thread, in the order that they ended: children first.
  std::map<std::uint64_t, std::vector<Call>> calls_;
  std::size_t call_count_ = 0;
  std::map<std::thread::id, std::vector<OpenCall>> open_;
  bool is_watching_backward_ = false;
};

}  // namespace looptap::hooks
