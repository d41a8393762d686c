// Shows the hooks that ask for LOOPTAP_ON_CALL what the loop's own code calls.
#pragma once

#include <c10/util/flat_hash_map.h>

#include "bridge/run_bridge.hpp"
#include "torch/interpose/observers.hpp"
#include "torch/watch/watch_list.hpp"

namespace looptap::infer {

/// It belongs to the loop's thread.
class ShownCalls {
 public:
  ShownCalls(bridge::RunBridge& run, WatchList& watched) : run_(run), watched_(watched) {
    interpose::light_steps.usual_calls_of_first = 1;
  }

  bool wants(std::uint32_t kind) const {
    return std::ranges::any_of(hooks_, [&](const auto& hook) { return wants(*hook, kind); });
  }

  /// The program's own code calls a module. A light step turns full if the model's mode is new.
  void see_mode(const void* module, bridge::IsTraining is_training) {
    if (c10::GradMode::is_enabled()) count_forward(module);
    if (hooks_.empty()) return;
    const std::uintptr_t key = key_of(module, is_training(module));
    if (known_modules_.find(key) == known_modules_.end()) look_at_mode(module, is_training, key);
  }
  /// The watched models have changed, and a new one may lie where an old one did.
  void forget_modes() { known_modules_.clear(); }

  /// `depth` is that of the followed calls, with this one.
  void begin_module(const void* module, bridge::IsTraining is_training, int depth);
  void end_module(int depth) {
    while (!modules_.empty() && modules_.back().depth >= depth) modules_.pop_back();
  }

  bool wants_operator() const;
  void begin_operator(const at::RecordFunction& call);
  void end_operator(const at::RecordFunction& call);

  bool wants_time() const { return timed_ == nullptr && wants(LOOPTAP_CALL_TIMED_OPERATOR); }
  void begin_timing(const at::RecordFunction& call);
  void end_timing(const at::RecordFunction& call);

  /// Makes the pass, with `real`.
  void follow_pass(const interpose::BackwardPass& pass, interpose::Call real);
  /// Makes a call whose inner calls are not shown.
  void hiding(interpose::Call real);
  /// For the kinds that have only a stack.
  void show(std::uint32_t kind, const char* name) {
    if (!is_in_operator_ && !is_hidden && wants(kind)) deliver(kind, name, {}, {});
  }
  void show_update(const OptimizerView& optimizer, std::int64_t number);
  void end_step() {
    if (!storages_.empty() && !wants(LOOPTAP_CALL_OPERATOR)) storages_ = {};
  }

  /// Set while LibTorch does the work of an optimizer or of a backward pass, and not the program's.
  bool is_hidden = false;

 private:
  struct Module {
    int depth;
    std::string label;  // empty unless it, or one around it, is watched
    std::string model;
    std::int32_t model_mode;
    std::int32_t own_mode;
    bool is_watched;
  };
  using Operands = c10::SmallVector<looptap_operand, 8>;

  static bool wants(const bridge::TensorHook& hook, std::uint32_t kind) {
    return (*hook.calls & kind) != 0 && hook.wants(LOOPTAP_ON_CALL);
  }
  static std::uintptr_t key_of(const void* module, bool is_training) {
    return reinterpret_cast<std::uintptr_t>(module) | (is_training ? 1 : 0) |
           (c10::GradMode::is_enabled() ? 2 : 0);
  }

  bool is_any_interested() const;
  void count_forward(const void* module);
  void look_at_mode(const void* module, bridge::IsTraining is_training, std::uintptr_t key);
  const std::vector<std::string>& argument_names(const at::RecordFunction& call);
  std::uint64_t identify_storage(const at::Tensor& tensor);
  void add(const char* name, const c10::IValue& value, Operands& operands);
  void add(const char* name, const at::Tensor& tensor, Operands& operands);
  void deliver(std::uint32_t kind, const char* name, const Operands& arguments,
               const Operands& results, std::span<const std::uint64_t> nodes = {});

  bridge::RunBridge& run_;
  WatchList& watched_;
  const WatchList::Hooks& hooks_ = watched_.call_hooks();

  ska::flat_hash_set<std::uintptr_t> known_modules_;  // by key_of
  ska::flat_hash_set<std::uintptr_t> known_models_;
  std::vector<Module> modules_;

  const at::RecordFunction* timed_ = nullptr;
  std::chrono::steady_clock::time_point timed_since_;
  double seconds_ = 0;  // of the last timed operator
  bool is_in_operator_ = false;
  std::vector<c10::IValue> inputs_;                                  // of the running operator
  std::unordered_map<const char*, std::vector<std::string>> names_;  // by the operators' names
  /// So that the address of none is used again.
  std::unordered_map<const void*, c10::weak_intrusive_ptr<c10::StorageImpl>> storages_;
};

}  // namespace looptap::infer
