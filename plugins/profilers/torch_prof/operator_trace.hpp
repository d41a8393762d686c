// One window of Kineto's events, put on the run's clock and among its spans.
#pragma once

#include <functional>
#include <looptap/plugin.hpp>
#include <looptap/plugin/traces.hpp>
#include <map>
#include <nlohmann/json.hpp>
#include <span>

#include "profilers/torch_prof/profile.hpp"

namespace looptap::plugins {

/// The same moment on both clocks.
struct ClockPair {
  std::int64_t unix_ns;
  std::int64_t window_ns;
};

struct Capture {
  std::int64_t window;
  OperatorProfile result;
  ClockPair started;
  ClockPair stopped;
};

struct OperatorDetail {
  bool shapes;
  bool stack;
};

class OperatorTrace {
 public:
  /// Sorts `spans`, which must outlive it. Kineto writes its own file to `scratch` on the way.
  OperatorTrace(Host host, const Capture& capture, std::vector<looptap_record>& spans,
                OperatorDetail detail, const std::filesystem::path& scratch);

  /// Kineto's file, with flops, stacks and the run's spans added, in blocks of text.
  void write(TraceIdentity identity, const Window& window,
             const std::function<void(std::string_view)>& out) const;
  /// Operators, kernels and the memory curve, for the trace handlers.
  std::vector<looptap_record> records_for_handlers();

 private:
  void take(const TraceEvent& event);
  std::int64_t to_window_clock(std::int64_t file_ns) const;
  void place(const std::unordered_map<std::int64_t, std::int64_t>& flops, OperatorDetail detail);
  void annotate(looptap_record& op, std::span<const looptap_record* const> stack,
                const std::unordered_map<std::int64_t, std::int64_t>& flops, OperatorDetail detail);
  std::int64_t batch_at(std::int64_t time_ns) const;

  const std::vector<looptap_record>& spans_;
  ClockPair started_;
  ClockPair stopped_;
  nlohmann::json header_;
  std::int64_t kineto_base_ns_ = 0;
  std::vector<const looptap_record*> steps_;

  RecordStore store_;  // host events, and a copy of each device's
  /// What is written as it came, but for its time: device events, flows and metadata.
  std::vector<nlohmann::json> others_;
  /// Where an operator's begin has moved, for the flow arrows that start or end on it.
  std::map<std::pair<std::int64_t, std::int64_t>, std::int64_t> moved_;
};

}  // namespace looptap::plugins
