#include "runtime/hub.hpp"

#include <fmt/format.h>

#include "registry/log.hpp"

namespace looptap::runtime {

void Hub::log_metric(std::string_view name, double value) {
  const record::Label* label = record::intern(name, "metric");
  const bool is_interned = label->name == name;
  const std::string copy(is_interned ? std::string_view() : name);
  const auto args = make_args(Arg{"value", value}, Arg{"name", is_interned ? label->name : copy});
  if (recorder->wants()) recorder->buffer().point(LOOPTAP_METRIC_RECORD, label, {args.data(), 1});
  bus.publish("metric", args);
}

void Hub::request_stop(std::string_view who, std::string_view reason) {
  if (stop_requested.exchange(true)) return;
  registry::log(LOOPTAP_LOG_INFO, fmt::format("{} asks the loop to stop: {}", who, reason));
}

}  // namespace looptap::runtime
