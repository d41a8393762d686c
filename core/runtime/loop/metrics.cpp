#include "runtime/loop/metrics.hpp"

namespace looptap::runtime {

void Metrics::log(std::string_view name, double value) {
  // The event needs the name with a NUL at its end. The label has that, unless the table is full.
  const record::Label* label = record::intern(name, "metric");
  const bool is_interned = label->name == name;
  const std::string copy(is_interned ? std::string_view() : name);
  const std::int64_t step = step_.load(std::memory_order_relaxed);
  const auto args = make_args(Arg{"value", value}, Arg{"name", is_interned ? label->name : copy},
                              Arg{"step", step});
  journal_.add_metric(name, value, step);
  if (recorder_.wants()) recorder_.buffer().point(LOOPTAP_METRIC_RECORD, label, {args.data(), 1});
  bus_.publish("metric", args);
}

}  // namespace looptap::runtime
