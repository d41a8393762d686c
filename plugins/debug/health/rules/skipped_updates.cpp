// A GradScaler that skips far more updates than finding its scale takes.
#include "debug/health/rules/rules.hpp"
#include "support/numbers/numbers.hpp"

namespace looptap::plugins {

std::optional<Finding> skipped_updates(const SkippedUpdates& skipped) {
  // Each skip halves the scale, so 16 bring the default one down to 1. A larger scale at the start
  // takes more. Later, a sound run skips about one update in 2,000.
  constexpr std::int64_t many = 20;
  constexpr std::int64_t most_at_start = 40;
  const bool has_found_scale =
      skipped.is_from_start && !skipped.is_ongoing && skipped.in_a_row < most_at_start;
  const std::int64_t later = skipped.count - (has_found_scale ? skipped.in_a_row : 0);
  const bool is_run = skipped.in_a_row >= many && !has_found_scale;
  if (!is_run && (later < many || 10 * later < skipped.steps)) return std::nullopt;
  std::string text =
      is_run ? fmt::format("GradScaler skipped {} updates in a row, from step {} {}",
                           with_commas(skipped.in_a_row), with_commas(skipped.first_step),
                           skipped.is_ongoing ? "on, so the weights no longer change"
                                              : "to " + with_commas(skipped.last_step))
             : fmt::format("GradScaler skipped {} updates in {} steps", with_commas(skipped.count),
                           with_commas(skipped.steps));
  return Finding{
      is_run && skipped.is_ongoing ? Severity::error : Severity::warning,
      "skipped_updates",
      std::move(text),
      "The gradients were NaN or infinite, and a smaller scale did not help. Switch the scaler and "
      "autocast off for one run: the `nan` hook then names the operator, unless only float16 "
      "overflows.",
      {{"step", skipped.first_step}, {"count", skipped.count}}};
}

}  // namespace looptap::plugins
