// Shows a TensorHook the tensors that pass through a model's modules.
#pragma once

#include "bridge/framework.hpp"
#include "torch/hooks/attachment.hpp"

namespace looptap::hooks {

/// Which call an event is about. It borrows from the ModuleEvents that made it.
struct CallName {
  const char* path = "";
  const char* type = "";
  const char* caller = nullptr;
  std::int64_t index = 0;
  std::shared_ptr<const std::string> tap_path{};  // what `path` points into, for a tap
};

/// Delivers an event with one tensor, or with none if that is null.
void send(const bridge::TensorHook& hook, std::uint32_t moment, const CallName& call,
          const char* name = "", const at::Tensor* tensor = nullptr);

class ModuleEvents final : public Attachment {
 public:
  /// Taps outside all modules go to the one instance for each hook that `takes_outer_taps`.
  ModuleEvents(std::shared_ptr<const ModuleTree> tree, const std::string& model_name,
               std::shared_ptr<const bridge::TensorHook> hook, const ModuleFilter& filter,
               bool takes_outer_taps);

  void detach() noexcept override;
  /// Numbers each module's calls from 0 again.
  void begin_step();

  const bridge::TensorHook& hook() const { return *hook_; }
  /// Called from autograd's hooks.
  void note_backward_pass();

 private:
  struct Site {
    std::string path;
    std::string label;
    bool passed_filter = false;
    std::atomic<std::int64_t> calls{0};
  };
  struct HookedParameter {
    const ModuleNode* owner;
    const WeakTensor* parameter;
    std::optional<unsigned> position;         // among its hooks
    std::weak_ptr<const void> script_hook{};  // in a script, it lives as long as the hook does
  };

  bool is_listening() const override { return hook_->is_on.load(std::memory_order_relaxed); }
  bool wants_call() const override {
    return (hook_->moments & LOOPTAP_WITHOUT_GRADIENTS) == 0 || !c10::GradMode::is_enabled();
  }
  void on_enter(Frame& frame, const Frame* outer) override;
  void on_call(const Frame& frame, const Tensors& outputs) override;
  void on_tap(const ModuleNode* around, const std::string& name, const at::Tensor& tensor) override;

  CallName name_of(const Frame& frame) const;
  void send_all(std::uint32_t moment, const CallName& call, const Tensors& tensors,
                const Tensors& inputs = {}) const;
  void leave_out_sequentials();
  void hook_parameters();

  std::shared_ptr<const bridge::TensorHook> hook_;
  const bool takes_outer_taps_;
  std::deque<Site> sites_;
  std::vector<HookedParameter> parameters_;

  std::atomic<int> latest_pass_{-1};  // spares the lock while only one backward pass runs
  std::mutex passes_mutex_;
  std::vector<int> running_passes_;

  std::mutex taps_mutex_;
  std::map<std::string, std::int64_t> tap_calls_;
};

}  // namespace looptap::hooks
