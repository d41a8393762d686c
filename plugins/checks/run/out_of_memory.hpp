#pragma once

#include "checks/shared/run_rule.hpp"
#include "support/text/memory_words.hpp"

namespace looptap::checks {

struct OutOfMemory : RunRule {
  static void describe(Spec<OutOfMemory>& spec) {
    spec.summary("An allocation failed, or the job died near its limit.");
    spec.rule("out_of_memory", Severity::error)
        .needs("memory", "memory")
        .causes_nearby("crash/fault")
        .causes_nearby("crash/from_outside")
        .causes("dead")
        .supersedes("unfinished")
        .supersedes("too_few_steps")
        .explanation(
            "A request for a tensor's memory failed, or the job was killed with under a quarter "
            "of its limit left. The finding says who held the memory. If the program went on, it "
            "is only a warning.")
        .wrong(R"(
auto scores = model->forward(whole_test_set);)")
        .right(R"(
torch::NoGradGuard no_grad;
for (const auto& part : whole_test_set.split(256)) scores.push_back(model->forward(part));)");
  }

  void judge() override {
    const std::vector<json> ranks = facts("memory");
    if (ranks.empty()) return not_seen("`memory` has recorded nothing");
    // Ranks mostly share a fault, so the first one stands for all.
    for (const json& memory : ranks) {
      if (!memory.at("failure").is_null())
        return report_failure(memory.at("failure"), memory.at("rank"));
    }
    for (const json& memory : ranks) {
      if (has_died_near_limit(memory)) return report_kill(memory);
    }
  }

 private:
  void report_failure(json failure, const json& rank) const {
    const std::vector<Stretch> all = stretches();
    const bool went_on = !all.empty() && all.back().first_step + all.back().steps >
                                             failure.at("step").get<std::int64_t>() + 1;
    failure["rank"] = rank;
    // The plugin has logged it already.
    report({.text = run().where(rank) + failure_in_words(failure),
            .advice = went_on ? "The program went on, so it may only have been trying a size." : "",
            .severity = went_on ? Severity::warning : Severity::error,
            .waits_for_end = true},
           failure);
  }

  /// The kernel's OOM killer leaves no word, but a job that it ends was near its limit.
  bool has_died_near_limit(const json& memory) const {
    const json& process = memory.at("process");
    return process.at("free").get<double>() <= process.at("limit").get<double>() / 4 &&
           memory.at("devices").contains("cpu") &&
           std::ranges::any_of(facts("status"), [&](const json& status) {
             return status.at("rank") == memory.at("rank") && status.at("state") == "dead";
           });
  }

  void report_kill(const json& memory) const {
    const json& process = memory.at("process");
    const json& cpu = memory.at("devices").at("cpu");
    report({run().where(memory.at("rank")) +
            fmt::format("the job was last seen with {} left of {} limit of {}, so it may have "
                        "been killed for its memory. Tensors held {}: {}",
                        show_bytes(process.at("free")), process.at("limit_of").get<std::string>(),
                        show_bytes(process.at("limit")), show_bytes(cpu.at("bytes")),
                        holders_in_words(cpu.at("holders"), 3))},
           {{"device", "cpu"},
            {"bytes", cpu.at("bytes")},
            {"holders", cpu.at("holders")},
            {"rank", memory.at("rank")}});
  }
};

}  // namespace looptap::checks
