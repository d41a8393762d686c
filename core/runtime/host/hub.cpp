#include "runtime/host/hub.hpp"

#include <fmt/format.h>

namespace looptap::runtime {

void Hub::log_metric(std::string_view name, double value) {
  const record::Label* label = record::intern(name, "metric");
  const bool is_interned = label->name == name;
  const std::string copy(is_interned ? std::string_view() : name);
  const std::int64_t step = metric_step.load(std::memory_order_relaxed);
  const auto args = make_args(Arg{"value", value}, Arg{"name", is_interned ? label->name : copy},
                              Arg{"step", step});
  if (journal && !bus.is_muted()) journal->add_metric(name, value, step);
  if (recorder->wants()) recorder->buffer().point(LOOPTAP_METRIC_RECORD, label, {args.data(), 1});
  bus.publish("metric", args);
}

void Hub::request_stop(std::string_view who, std::string_view reason) {
  if (stop_requested.exchange(true)) return;
  log->write(LOOPTAP_LOG_INFO, fmt::format("{} asks the loop to stop: {}", who, reason));
}

}  // namespace looptap::runtime
