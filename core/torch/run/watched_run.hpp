// LibTorch's side of one run. It owns the watch list, the state for checkpoints and the inference,
// and tells them, the tracing of NaNs and the memory's ledger of each step.
#pragma once

#include "bridge/run_bridge.hpp"
#include "torch/interpose/light_steps.hpp"
#include "torch/state/run_state.hpp"
#include "torch/watch/watch_list.hpp"

namespace looptap {

namespace infer {
class InferredLoop;
}

class WatchedRun final : public bridge::Watched {
 public:
  static WatchedRun& of(Run& run);
  /// Like of(), for a call by which the program itself watches something. From then on, the list
  /// holds nothing that was inferred.
  static WatchedRun& for_program(Run& run);
  WatchedRun();
  ~WatchedRun() override;

  /// Begins to infer what the loop does, and until the program watches something, what it trains.
  void infer_loop();
  void watch(const std::shared_ptr<const hooks::ModuleTree>& model, const std::string& name);
  void watch(const at::Tensor& tensor, const std::string& name);
  WatchList& list() { return list_; }

  std::span<const looptap_parameter> parameters() override { return list_.parameters(); }
  std::span<const looptap_parameter> buffers() override { return list_.buffers(); }
  void add_hook(std::shared_ptr<bridge::TensorHook> hook) override;
  std::string pattern_problem(const std::vector<std::string>& patterns) const override;
  void watch_inferred() override;
  void begin_step() override;
  void end_training_step() override;
  void end_step() override;
  void set_light(bool is_light) override;
  std::string obstacle_to_light_steps() const override;
  std::atomic<std::int64_t>& light_batch() override { return interpose::light_steps.batch; }
  bool begin_light_step() override;
  bool end_light_step() override;
  bool take_wish_for_full_steps() override;
  std::string end_loop(bool has_finished) override;
  std::string close() override;
  state::RunState& state() override { return state_; }
  void mark_generators() override { state_.mark_generators(); }

 private:
  bool add(const std::shared_ptr<const hooks::ModuleTree>& model, const std::string& name);
  void list_timed_models();
  void leave_process();
  void warn(const std::string& message) const;

  Run* run_ = nullptr;
  bool is_light_ = false;
  bool is_open_ = true;
  std::shared_ptr<infer::InferredLoop> loop_;  // null in an idle run
  WatchList list_;
  state::RunState state_;
  std::vector<std::shared_ptr<bridge::TensorHook>> tracing_hooks_;  // asked after the run closes
};

}  // namespace looptap
