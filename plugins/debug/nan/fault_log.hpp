// Passes a fault on to the trace, to other callbacks and to nan.jsonl.
#pragma once

#include <fmt/format.h>

#include <looptap/plugin.hpp>
#include <looptap/plugin/files.hpp>
#include <looptap/plugin/files/append_file.hpp>
#include <looptap/plugin/json.hpp>

#include "support/debug/fault.hpp"

namespace looptap::plugins {

inline std::filesystem::path fault_log_of(const RunInfo& run) {
  return std::filesystem::path(run.folder) / ("nan" + rank_suffix(run.rank) + ".jsonl");
}

inline void log_fault(const Host& host, const Fault& fault, const std::string& message) {
  const std::initializer_list<Arg> facts{{"step", fault.step},
                                         {"phase", fault.phase},
                                         {"module", fault.module},
                                         {"tensor", fault.tensor},
                                         {"operator", fault.operator_name},
                                         {"node", fault.node},
                                         {"line", fault.line},
                                         {"nan", fault.counts.nan},
                                         {"positive_infinity", fault.counts.positive_infinity},
                                         {"negative_infinity", fault.counts.negative_infinity},
                                         {"message", message}};
  host.instant("nan", "fault");
  host.emit("nan", facts);
  if (host.run().has_files == 0) return;
  std::string line;
  for (const Arg& fact : facts)
    append_json_value(line += fmt::format("{}\"{}\":", line.empty() ? "{" : ",", fact.name),
                      fact.value);
  try {
    const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
    AppendFile(fault_log_of(host.run()), AppendFile::Content::lines)
        .append(line + fmt::format(",\"time\":{:.3f}}}\n", now.count()));
  } catch (const std::system_error& error) {
    host.warning(error.what());  // as a guard, it would otherwise stop the loop
  }
}

}  // namespace looptap::plugins
