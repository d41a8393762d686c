#pragma once

#include "checks/shared/run_rule.hpp"

namespace looptap::checks {

struct Gap : RunRule {
  static void describe(Spec<Gap>& spec) {
    spec.summary("A trace handler lost whole windows, or failed.");
    spec.rule("gap", Severity::warning)
        .needs("status")
        .explanation(
            "A trace handler could not save some windows, as when the disk was full, or it failed"
            " and was switched off.")
        .wrong(R"(
prof_trace_handlers: {json: {num_traces_to_keep: -1}}  # fills the disk)")
        .right(R"(
prof_trace_handlers: {json: {num_traces_to_keep: 20}})");
  }

  void judge() override {
    const bool has_dropped_records = facts("run").at(0).at("traced").at("dropped_records") > 0;
    for (const json& status : facts("status")) {
      // Records that were dropped from windows which were saved are for the rule `dropped`.
      if (has_dropped_records && status.value("dropped_windows", 0) == 0) continue;
      for (const json& gap : status.value("gaps", json::array())) {
        report({.text = "the traces have a gap: " + gap.get<std::string>(), .waits_for_end = true},
               {{"rank", status.at("rank")}, {"windows", status.at("dropped_windows")}});
      }
    }
  }
};

}  // namespace looptap::checks
