#pragma once

#include "checks/shared/run_rule.hpp"
#include "support/text/memory_words.hpp"

namespace looptap::checks {

struct MemoryGrowth : RunRule {
  static void describe(Spec<MemoryGrowth>& spec) {
    spec.summary("Memory keeps growing.");
    spec.rule("memory_growth", Severity::warning)
        .needs("memory", "memory")
        .explanation(
            "The memory of tensors, or the process's memory outside them, has risen steadily and "
            "is higher than it ever was. The finding names the lines whose tensors pile up, and "
            "when the limit would be reached.")
        .wrong(R"(
total += loss;  // keeps the graph of every step)")
        .right(R"(
total += loss.item<double>();)");
  }

  void judge() override {
    const std::vector<json> ranks = facts("memory");
    if (ranks.empty()) return not_seen("`memory` has recorded nothing");
    std::set<std::string> kinds_of_device;  // ranks mostly share a leak
    for (const json& memory : ranks) {
      for (json growth : memory.at("growth")) {
        if (!kinds_of_device.insert(growth.at("device").get<std::string>().substr(0, 3)).second)
          continue;
        growth["rank"] = memory.at("rank");
        // A buffer that fills looks the same, and the plugin warns by itself when the limit nears.
        report({.text = run().where(memory.at("rank")) + growth_in_words(growth),
                .advice = advice_on_growth(growth),
                .waits_for_end = true},
               growth);
      }
    }
  }
};

}  // namespace looptap::checks
