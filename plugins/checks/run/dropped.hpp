#pragma once

#include "checks/shared/run_rule.hpp"

namespace looptap::checks {

struct Dropped : RunRule {
  static void describe(Spec<Dropped>& spec) {
    spec.summary("Records were dropped, so the traces have gaps.");
    spec.rule("dropped", Severity::warning)
        .explanation(
            "The loop made records faster than a trace handler took them, and the handler's queue"
            " was full.")
        .wrong(R"(
prof_schedule: always
prof_trace_handlers: {json: {queue_size: 4KiB}})")
        .right(R"(
prof_schedule: cyclic
prof_trace_handlers: {json: {}})");
  }

  void judge() override {
    const std::int64_t dropped = facts("run").at(0).at("traced").at("dropped_records");
    if (dropped == 0) return;
    report({.text = fmt::format("{} records were dropped, so the traces have gaps",
                                with_commas(dropped)),
            .advice = "Record fewer steps, or raise the handler's queue_size.",
            .waits_for_end = true},
           {{"records", dropped}});
  }
};

}  // namespace looptap::checks
