// Composer's ways to write a length of training and a unit of time.
#pragma once

#include <charconv>
#include <cmath>
#include <looptap/plugin.hpp>

namespace looptap::plugins {

/// "500ba" or "3ep".
struct TrainingTime {
  std::int64_t count = 0;
  bool is_in_epochs = false;

  /// A bare number is in the `usual_unit`.
  static TrainingTime parse(const char* option, std::string text, std::string_view usual_unit) {
    std::erase(text, '_');
    double count = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
    const std::string_view unit = *end != '\0' ? end : usual_unit;
    const bool is_whole = count >= 0 && count < 1e18 && count == std::floor(count);
    if (error != std::errc() || !is_whole || (unit != "ba" && unit != "ep"))
      throw OptionError(option, "give a whole number of steps or epochs, as in 500ba or 3ep");
    return {static_cast<std::int64_t>(count), unit == "ep"};
  }

  /// How far training is, in this unit.
  std::int64_t of(const Position& at) const { return is_in_epochs ? at.epoch : at.batch; }
};

template <class P>
void add_time_unit(Spec<P>& spec, const char* help) {
  spec.option("time_unit", &P::time_unit, help).choices({"seconds", "minutes", "hours", "days"});
}

inline double seconds_in(const std::string& time_unit) {
  if (time_unit == "days") return 24 * 3600;
  if (time_unit == "hours") return 3600;
  return time_unit == "minutes" ? 60 : 1;
}

}  // namespace looptap::plugins
