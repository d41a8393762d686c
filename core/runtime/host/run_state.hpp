// The run's side of LOOPTAP_STATE in abi.h.
#pragma once

#include "runtime/loop/loop.hpp"

namespace looptap::runtime {

/// Saves and restores for plugins, which may call it from the wrong thread or after the run has
/// gone. It then throws Error.
class RunState {
 public:
  RunState(EventBus& bus, TensorHooks& tensors, Journal& journal, std::int64_t rank)
      : bus_(bus), tensors_(tensors), journal_(journal), rank_(rank) {}

  /// Null once the callbacks have closed.
  void set_loop(Loop* loop) { loop_ = loop; }

  void save(const char* path, const looptap_save_options& options);
  void restore(const char* path);

 private:
  Loop& loop() const;

  EventBus& bus_;
  TensorHooks& tensors_;
  Journal& journal_;
  const std::int64_t rank_;
  std::atomic<Loop*> loop_{nullptr};
};

const looptap_state& state_table();

}  // namespace looptap::runtime
