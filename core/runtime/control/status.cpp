#include "runtime/control/status.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <cmath>

#include "config/yaml_writer.hpp"
#include "support/system/proc.hpp"

namespace looptap::runtime {
namespace {

std::string schedule_text(const registry::Entry& schedule) {
  config::Node values = schedule.values;
  values.take("enabled");
  return schedule.label + " " + config::to_flow_yaml(values);
}

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

/// getrusage would count the program that this one replaced in exec().
std::int64_t peak_resident_bytes() {
  return std::llround(read_field("/proc/self/status", "VmHWM:").value_or(0) * 1024);
}

}  // namespace

nlohmann::json status_of(const char* state, const looptap_run_info& run, const registry::Plan& plan,
                         const Journal::Status& pace, const PluginSet::Costs& costs) {
  using Json = nlohmann::json;
  Json metrics = Json::object();
  for (const auto& [name, value] : pace.metrics) {
    constexpr std::size_t most_metrics = 1000;
    if (metrics.size() < most_metrics)
      metrics[name] = std::isfinite(value) ? Json(value) : Json(fmt::format("{}", value));
  }
  Json plugins = Json::array();
  for (const auto* entries : {&plan.handlers, &plan.sources, &plan.callbacks, &plan.stores}) {
    for (const registry::Entry& entry : *entries) {
      plugins.push_back(
          {{"name", entry.label},
           {"schedule", entry.schedule ? Json(schedule_text(*entry.schedule)) : Json()}});
    }
  }
  return {{"format", 1},
          {"state", state},
          {"started_ns", run.start_ns},
          {"rank", run.rank},
          {"world_size", run.world_size},
          {"pid", getpid()},
          {"host", host_name()},
          {"step", pace.position.batch},
          {"epoch", pace.position.epoch},
          {"step_in_epoch", pace.position.batch_in_epoch},
          {"epoch_length", pace.position.epoch_length},
          {"experiment", plan.experiment},
          {"peak_resident_bytes", peak_resident_bytes()},
          {"steps_per_second", pace.steps_per_second},
          {"seconds_since_step", pace.seconds_since_step},
          {"metrics", metrics},
          {"schedule", plan.schedule ? Json(schedule_text(*plan.schedule)) : Json()},
          {"plugins", plugins},
          {"dropped_records", costs.losses.records},
          {"dropped_windows", costs.losses.windows},
          {"gaps", costs.gaps},
          {"handler_cpu_seconds", costs.handler_cpu_seconds}};
}

nlohmann::json place_of(const std::vector<record::Slice>& open_spans, infer::Share share) {
  constexpr std::size_t most_threads = 32;
  constexpr std::size_t longest_name = 200;
  nlohmann::json threads = nlohmann::json::array();
  for (const record::Slice& slice : open_spans) {
    std::vector<std::string> names;
    for (const record::Raw& span : slice.records) {
      if (!span.label->name.starts_with("event/"))
        names.push_back(span.label->name.substr(0, longest_name));
    }
    if (!names.empty() && threads.size() < most_threads)
      threads.push_back({{"thread", slice.thread_name->name}, {"spans", names}});
  }
  return {{"share", infer::name_of(share)}, {"open_spans", threads}};
}

}  // namespace looptap::runtime
