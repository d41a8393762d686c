// The parts of a run that plugins call into. A handler that was abandoned may outlive the run, so
// each plugin shares in owning them.
#pragma once

#include <looptap/run/libtorch.hpp>

#include "record/recorder.hpp"
#include "runtime/event_bus.hpp"
#include "runtime/identity.hpp"

namespace looptap::runtime {

struct Hub {
  explicit Hub(const registry::Plan& plan)
      : identity(plan, clock.start_ns()),
        bus(*recorder, position),
        module_spans(plan.module_spans && !plan.is_idle()) {}

  void log_metric(std::string_view name, double value);
  void request_stop(std::string_view who, std::string_view reason);

  record::Clock clock;
  Identity identity;
  std::shared_ptr<record::Recorder> recorder = std::make_shared<record::Recorder>();
  Position position;
  EventBus bus;
  bool module_spans;
  std::unique_ptr<detail::Watched> watched;
  std::atomic<bool> stop_requested{false};
};

}  // namespace looptap::runtime
