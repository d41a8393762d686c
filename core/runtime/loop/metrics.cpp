#include "runtime/loop/metrics.hpp"

namespace looptap::runtime {

void Metrics::log(std::string_view name, double value, std::int64_t step) {
  if (name == "loss") has_own_loss_.store(true, std::memory_order_relaxed);
  send(name, value, step, true);
}

[[gnu::hot]] void Metrics::log_inferred_loss(std::string_view name, double value, std::int64_t step,
                                             bool tells_callbacks) {
  if (bus_.is_light() && name == "loss") return log_light_loss(value, step, record::now());
  if (!has_own_loss_.load(std::memory_order_relaxed)) send(name, value, step, tells_callbacks);
}

void Metrics::send(std::string_view name, double value, std::int64_t step, bool tells_callbacks) {
  const record::Label* label = name == "loss" ? loss_ : record::intern(name, "metric");
  const record::Tick now = record::now();
  journal_.add_metric(name, value, step, now);
  if (record::FlightLog* log = recorder_.flight_log()) {
    log->add_names();
    log->add_metric(label, value, step, now);
  }
  if (bus_.is_light()) return;

  // The event needs the name with a NUL at its end. The label has that, unless the table is full.
  const bool is_interned = label->name == name;
  const std::string copy(is_interned ? std::string_view() : name);
  const auto args = make_args(Arg{"value", value}, Arg{"name", is_interned ? label->name : copy},
                              Arg{"step", step});
  if (recorder_.wants()) recorder_.buffer().point(LOOPTAP_METRIC_RECORD, label, {args.data(), 1});
  if (tells_callbacks) bus_.publish("metric", args);
}

}  // namespace looptap::runtime
