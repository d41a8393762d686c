#include "config/scalars.hpp"

#include <array>
#include <charconv>
#include <cmath>
#include <string>

#include "support/text/text.hpp"

namespace looptap::config {
namespace {

/// Drops a leading plus, and underscores between digits.
std::string plain_number(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  std::string result;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const bool separator = text[i] == '_' && i > 0 && i + 1 < text.size() &&
                           is_digit(text[i - 1]) && is_digit(text[i + 1]);
    if (!separator) result += text[i];
  }
  return result;
}

template <class T>
std::optional<T> parse_whole(std::string_view text) {
  const std::string number = plain_number(trim(text));
  T value{};
  const auto [end, error] = std::from_chars(number.data(), number.data() + number.size(), value);
  if (error != std::errc{} || end != number.data() + number.size()) return std::nullopt;
  return value;
}

constexpr double exact_integers = 9007199254740992.0;  // 2^53

}  // namespace

std::optional<double> parse_float(std::string_view text) {
  const std::optional<double> value = parse_whole<double>(text);
  return value && std::isfinite(*value) ? value : std::nullopt;
}

std::optional<std::int64_t> parse_int(std::string_view text) {
  if (const auto exact = parse_whole<std::int64_t>(text)) return exact;
  const std::optional<double> value = parse_float(text);
  if (!value || *value != std::trunc(*value) || std::abs(*value) >= exact_integers) {
    return std::nullopt;
  }
  return static_cast<std::int64_t>(*value);
}

std::optional<std::uint64_t> parse_unsigned(std::string_view text) {
  const std::optional<std::int64_t> small = parse_int(text);
  return small >= 0 ? std::optional<std::uint64_t>(small) : parse_whole<std::uint64_t>(text);
}

std::optional<bool> parse_bool(std::string_view text) {
  const std::string word = lower(trim(text));
  if (word == "true" || word == "yes" || word == "on" || word == "1") return true;
  if (word == "false" || word == "no" || word == "off" || word == "0") return false;
  return std::nullopt;
}

std::optional<std::int64_t> parse_bytes(std::string_view text) {
  std::string number = lower(trim(text));
  const std::size_t unit_start = number.find_last_of("0123456789. ") + 1;
  const std::string unit = number.substr(unit_start);
  number.resize(unit_start);

  double scale = unit.empty() || unit == "b" ? 1 : 0;
  double power = 1;
  for (const std::string prefix : {"k", "m", "g", "t"}) {
    power *= 1024;
    if (unit == prefix + "b" || unit == prefix + "ib") scale = power;
  }
  const std::optional<double> value = parse_float(number);
  if (!value || scale == 0 || *value < 0 || *value * scale >= exact_integers) return std::nullopt;
  return static_cast<std::int64_t>(*value * scale);
}

}  // namespace looptap::config
