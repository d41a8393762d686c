#include "cli/tuning/evidence.hpp"

#include <boost/math/distributions/students_t.hpp>
#include <cmath>
#include <limits>

#include "support/numbers/median.hpp"

namespace looptap::cli::tuning {
namespace {

template <class Measure>
double mean_of(std::span<const Measurement> trials, const Measure& measure) {
  double sum = 0;
  for (const Measurement& each : trials) sum += std::invoke(measure, each);
  return sum / static_cast<double>(trials.size());
}

double log_time(const Measurement& trial) { return std::log(trial.step_seconds); }

double squares_of(std::span<const Measurement> trials) {
  const double mean = mean_of(trials, log_time);
  double sum = 0;
  for (const Measurement& each : trials) sum += std::pow(log_time(each) - mean, 2);
  return sum;
}

Gain around(double log_gain, double margin) {
  return {std::exp(log_gain), std::exp(log_gain - margin), std::exp(log_gain + margin)};
}

std::optional<double> distance(const analysis::Losses& one, const analysis::Losses& other) {
  // Later on, training turns the least difference into a large one.
  constexpr std::size_t first_losses = 10;
  std::optional<double> greatest;
  for (const auto& [name, curve] : one.curves) {
    const auto twin = other.curves.find(name);
    if (twin == other.curves.end()) return HUGE_VAL;
    double difference = 0;
    double size = 0;
    for (std::size_t i = 0; i < std::min(curve.size(), twin->second.size()); ++i) {
      const double a = curve[i].value;
      const double b = twin->second[i].value;
      if (std::isfinite(a) && !std::isfinite(b)) return HUGE_VAL;
      if (!std::isfinite(a)) continue;
      if (a != b) greatest = std::max(greatest.value_or(0), std::numeric_limits<double>::min());
      if (i >= first_losses) continue;
      difference += std::abs(a - b);
      size += std::max(std::abs(a), std::abs(b));
    }
    greatest = std::max(greatest.value_or(0), size > 0 ? difference / size : 0);
  }
  return greatest;
}

}  // namespace

void Noise::add(const Measurements& variant) {
  if (variant.size() > 1)
    variances_.push_back(squares_of(variant) / static_cast<double>(variant.size() - 1));
}

Gain Noise::gain(const Measurements& before, const Measurements& after) const {
  const std::size_t count = std::min(before.size(), after.size());
  const auto some = std::span(before).first(count);
  const auto others = std::span(after).first(count);
  const double log_gain = mean_of(some, log_time) - mean_of(others, log_time);
  if (count < 2) return around(log_gain, HUGE_VAL);
  // The median of variances from two or three trials is about half of the true one.
  const double usual = 2 * median_over(variances_, std::identity());
  const double borrowed = std::min(static_cast<double>(variances_.size()) - 2, 4.0);
  const auto rounds = static_cast<double>(count);
  const double degrees = (2 * (rounds - 1)) + borrowed;
  const double variance = (squares_of(some) + squares_of(others) + (borrowed * usual)) / degrees;
  return around(log_gain, std::sqrt(2 * variance / rounds) *
                              quantile(boost::math::students_t(degrees), 0.975));
}

Gain for_long_run(const Gain& gain) {
  const double log_gain = std::log(gain.value);
  // These allow for looptap's own share, and for the steps that no trial has reached.
  return around(log_gain, std::hypot(std::log(gain.high / gain.value), 0.05, 0.15 * log_gain));
}

double mean_step_seconds(const Measurements& trials) { return std::exp(mean_of(trials, log_time)); }

double mean_peak_bytes(const Measurements& trials) {
  return mean_of(trials, &Measurement::peak_bytes);
}

std::optional<double> loss_distance(const Measurements& some, const Measurements& others) {
  double sum = 0;
  double pairs = 0;
  for (const Measurement& one : some) {
    for (const Measurement& other : others) {
      const auto between = &one != &other ? distance(one.losses, other.losses) : std::nullopt;
      sum += between.value_or(0);
      pairs += between ? 1 : 0;
    }
  }
  return pairs > 0 ? std::optional(sum / pairs) : std::nullopt;
}

double loss_tolerance(std::uint32_t exactness, double own_distance) {
  constexpr std::array by_exactness{0.0, 1e-3, 3e-2};
  return std::max(by_exactness.at(exactness - LOOPTAP_SAME_BITS), 3 * own_distance);
}

}  // namespace looptap::cli::tuning
