#include "checks/shared/loss_curve.hpp"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "support/numbers/median.hpp"

namespace looptap::checks {
namespace {

constexpr std::size_t baseline_values = 50;
/// A jump may take a few steps to build up, so the latest values are no part of its baseline.
constexpr std::ptrdiff_t build_up_values = 5;

}  // namespace

void LossCurve::add(std::int64_t step, double value) {
  if (!std::isfinite(value)) {
    if (non_finite_values++ == 0) non_finite_since = step;
    return;
  }
  non_finite_since.reset();
  non_finite_values = 0;
  if (early.empty()) first_step = step;
  if (early.size() < early_values) early.push_back(value);
  if (std::abs(value) <= 10 * std::abs(early.front())) last_tame_step = step;
  has_been_negative = has_been_negative || value < 0;

  is_in_jump_ ? follow_jump(step, value) : look_for_jump(step, value);
  latest.push_back(value);
  if (latest.size() > baseline_values + build_up_values) latest.pop_front();
  if (!is_in_jump_ && std::ssize(latest) > build_up_values)
    highest_ = std::max(highest_, std::abs(latest.end()[-1 - build_up_values]));
}

void LossCurve::look_for_jump(std::int64_t step, double value) {
  constexpr std::ptrdiff_t fewest_values = 10;
  constexpr std::size_t most_jumps = 100;
  if (std::ssize(latest) < fewest_values + build_up_values || jumps.size() >= most_jumps) return;
  const auto end = latest.end() - build_up_values;
  if (value <= end[-1] + (highest_ / 16)) return;  // the usual case, without reading the rest
  const double ceiling = *std::max_element(latest.begin(), end);
  if (value <= ceiling) return;
  const double level = median_of({latest.begin(), end});
  // Near zero, a loss wobbles by large factors that mean nothing beside the way it has come.
  if (value - level <= std::max({8 * (ceiling - level), std::abs(level), highest_ / 4})) return;
  jumps.push_back({step, value, level, ceiling, highest_, 1, std::nullopt, latest.back()});
  is_in_jump_ = true;
  calm_values_ = 0;
}

void LossCurve::follow_jump(std::int64_t step, double value) {
  constexpr std::int64_t longest_jump = 500;  // after which it is the new level
  Jump& jump = jumps.back();
  if (value > jump.peak) std::tie(jump.peak, jump.peak_step) = std::pair(value, step);
  const double margin =
      std::max({2 * (jump.ceiling - jump.level), std::abs(jump.level), jump.highest / 16});
  if (value > jump.level + margin) {
    calm_values_ = 0;
    is_in_jump_ = ++jump.high_values < longest_jump;
    return;
  }
  if (calm_values_++ == 0) calm_since_ = step;
  if (calm_values_ <= build_up_values) return;
  jump.back_at = calm_since_;
  is_in_jump_ = false;
}

}  // namespace looptap::checks
