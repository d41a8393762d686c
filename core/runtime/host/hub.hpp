// The parts of a run that plugins call into. A handler that was abandoned may outlive the run, so
// each plugin shares in owning them.
#pragma once

#include "record/recorder.hpp"
#include "runtime/loop/event_bus.hpp"
#include "runtime/ranks/identity.hpp"
#include "runtime/loop/journal.hpp"
#include "runtime/host/stores.hpp"
#include "runtime/host/tensor_hooks.hpp"

namespace looptap::runtime {

class Loop;

struct Hub {
  Hub(const registry::Plan& plan, const Cluster& cluster)
      : identity(plan, clock, cluster),
        log(std::make_shared<registry::Log>(plan.log_level, identity.info().rank)),
        bus(*recorder, position, *log),
        is_idle(plan.is_idle()),
        module_spans(plan.module_spans && !is_idle) {}

  void log_metric(std::string_view name, double value);
  void request_stop(std::string_view who, std::string_view reason);

  record::Clock clock;
  Identity identity;
  std::shared_ptr<registry::Log> log;
  std::shared_ptr<record::Recorder> recorder = std::make_shared<record::Recorder>();
  Position position;
  EventBus bus;
  bool is_idle;
  bool module_spans;
  TensorHooks tensors{bus};
  Stores stores;
  /// While it is set, the loop calls `serve_request` after each step.
  std::atomic<bool> has_request{false};
  std::function<void()> serve_request;
  std::unique_ptr<Journal> journal;  // if the run has a folder
  Loop* loop = nullptr;              // until the run closes
  bool is_closing = false;
  /// The step that is running, or else the last one that ended.
  std::atomic<std::int64_t> metric_step{0};
  std::atomic<bool> stop_requested{false};
};

}  // namespace looptap::runtime
