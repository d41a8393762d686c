// Sends each logged metric to the journal, the traces and the callbacks.
#pragma once

#include "runtime/events/event_bus.hpp"
#include "runtime/loop/journal.hpp"

namespace looptap::runtime {

/// Any thread.
class Metrics {
 public:
  Metrics(Journal& journal, record::Recorder& recorder, EventBus& bus)
      : journal_(journal), recorder_(recorder), bus_(bus) {}

  /// The step that metrics belong to from now on: the one that is running, or the last that ended.
  void set_step(std::int64_t step) { step_.store(step, std::memory_order_relaxed); }
  /// On the loop's thread, it throws what a guard throws.
  void log(std::string_view name, double value) {
    log(name, value, step_.load(std::memory_order_relaxed));
  }
  void log(std::string_view name, double value, std::int64_t step);
  /// A loss that was read from a backward pass. It is dropped once the program has logged its own.
  void log_inferred_loss(std::string_view name, double value, std::int64_t step,
                         bool tells_callbacks);
  /// The same in a light step, where it goes to no trace and no callback.
  void log_light_loss(double value, std::int64_t step, record::Tick now) {
    if (has_own_loss_.load(std::memory_order_relaxed)) return;
    journal_.add_metric("loss", value, step, now);
    if (record::FlightLog* log = recorder_.flight_log()) log->add_metric(loss_, value, step, now);
  }
  /// Adds a line to a topic.
  void record(const std::string& topic, std::string fields) {
    journal_.add_fact(topic, std::move(fields), step_.load(std::memory_order_relaxed));
  }

 private:
  void send(std::string_view name, double value, std::int64_t step, bool tells_callbacks);

  Journal& journal_;
  record::Recorder& recorder_;
  EventBus& bus_;
  const record::Label* loss_ = record::intern("loss", "metric");
  std::atomic<std::int64_t> step_{0};
  std::atomic<bool> has_own_loss_{false};
};

}  // namespace looptap::runtime
