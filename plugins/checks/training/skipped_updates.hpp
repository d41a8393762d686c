#pragma once

#include "checks/shared/run_rule.hpp"
#include "debug/health/health_file.hpp"

namespace looptap::checks {

struct SkippedUpdates : RunRule {
  static void describe(Spec<SkippedUpdates>& spec) {
    spec.summary("A GradScaler skips far more updates than finding its scale takes.");
    spec.rule("skipped_updates", Severity::error)
        .needs("health", "health")
        .supersedes("never_updated")
        .supersedes("not_learning")
        .explanation(
            "A `GradScaler` skipped 20 updates in a row, or 20 in all and a tenth of the steps. "
            "Up to 39 at the start do not count if training then goes on. It is an error if the "
            "scaler is still skipping, and else a warning.")
        .wrong(R"(
loss = (output - target).square().sum().sqrt()  # its slope at 0 is infinite
scaler.scale(loss).backward())")
        .right(R"(
loss = ((output - target).square().sum() + 1e-6).sqrt()
scaler.scale(loss).backward())");
  }

  void judge() override {
    const std::vector<json> ranks = facts("health");
    if (ranks.empty()) return not_seen("`health` has recorded no gradient");
    if (ranks.front().contains("skipped")) return judge_skips(ranks.front().at("skipped"));
    // The folders of release 0.2 do not count skips. An update in every step leaves room for none.
    const std::int64_t steps = run().steps;
    const auto is_always_updated = [&](const json& each) { return each.at("updates") >= steps; };
    if (std::ranges::none_of(ranks.front().at("parameters"), is_always_updated))
      not_seen("the release that made this run did not count them");
  }

 private:
  void judge_skips(const plugins::SkippedUpdates& skipped) const {
    // Each skip halves the scale, so 16 bring the default one down to 1. A larger scale at the
    // start takes more. Later, a sound run skips about one update in 2,000.
    constexpr std::int64_t many = 20;
    constexpr std::int64_t most_at_start = 40;
    const bool has_found_scale =
        skipped.is_from_start && !skipped.is_ongoing && skipped.in_a_row < most_at_start;
    const std::int64_t later = skipped.count - (has_found_scale ? skipped.in_a_row : 0);
    const bool is_run = skipped.in_a_row >= many && !has_found_scale;
    if (!is_run && (later < many || 10 * later < skipped.steps)) return;
    const std::string text =
        is_run ? fmt::format("GradScaler skipped {} updates in a row, from step {} {}",
                             with_commas(skipped.in_a_row), with_commas(skipped.first_step),
                             skipped.is_ongoing ? "on, so the weights no longer change"
                                                : "to " + with_commas(skipped.last_step))
               : fmt::format("GradScaler skipped {} updates in {} steps",
                             with_commas(skipped.count), with_commas(skipped.steps));
    report({.text = text,
            .advice = "The gradients were NaN or infinite, and a smaller scale did not help. "
                      "Switch the scaler and "
                      "autocast off for one run: the `nan` hook then names the operator, unless "
                      "only float16 "
                      "overflows.",

            .severity = is_run && skipped.is_ongoing ? Severity::error : Severity::warning,
            .waits_for_end = skipped.count < most_at_start},
           {{"step", skipped.first_step}, {"count", skipped.count}});
  }
};

}  // namespace looptap::checks
