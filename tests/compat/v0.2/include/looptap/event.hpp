// The vocabulary that programs and plugins share. Header-only, and C++17 like the plugin layer.
#pragma once

#include <looptap/abi.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

namespace looptap {

using Position = looptap_position;

enum class Action : std::uint32_t {
  skip = LOOPTAP_SKIP,
  warmup = LOOPTAP_WARMUP,
  active = LOOPTAP_ACTIVE,
  active_and_save = LOOPTAP_ACTIVE_AND_SAVE,
};

enum class LogLevel : std::uint32_t {
  debug = LOOPTAP_LOG_DEBUG,
  info = LOOPTAP_LOG_INFO,
  warning = LOOPTAP_LOG_WARNING,
  error = LOOPTAP_LOG_ERROR,
  critical = LOOPTAP_LOG_CRITICAL,
};

/// A named number or text: `{"depth", 3}`. It borrows its strings.
struct Arg : looptap_arg {
  template <class T, std::enable_if_t<std::is_arithmetic_v<T>, int> = 0>
  Arg(const char* key, T number) : looptap_arg{key, {}} {
    if constexpr (std::is_floating_point_v<T>) {
      value.type = LOOPTAP_FLOAT;
      value.number = static_cast<double>(number);
    } else {
      value.type = std::is_same_v<T, bool> ? LOOPTAP_BOOL : LOOPTAP_INT;
      value.integer = static_cast<std::int64_t>(number);
    }
  }
  Arg(const char* key, const char* text) : looptap_arg{key, {}} {
    value.type = LOOPTAP_TEXT;
    value.text = text;
  }
  Arg(const char* key, const std::string& text) : Arg(key, text.c_str()) {}
};

/// A view of the args of an event or a record.
class Args {
 public:
  Args(const looptap_arg* data, std::size_t count) : data_(data), count_(count) {}

  const looptap_arg* begin() const { return data_; }
  const looptap_arg* end() const { return data_ + count_; }
  std::size_t size() const { return count_; }

  /// Empty unless there is such an arg and it is a number or a bool.
  std::optional<double> number(std::string_view name) const {
    const looptap_value value = find(name);
    if (value.type == LOOPTAP_FLOAT) return value.number;
    if (value.type != LOOPTAP_INT && value.type != LOOPTAP_BOOL) return std::nullopt;
    return static_cast<double>(value.integer);
  }
  /// Empty unless there is such an arg and it is text.
  std::optional<std::string_view> text(std::string_view name) const {
    const looptap_value value = find(name);
    if (value.type != LOOPTAP_TEXT) return std::nullopt;
    return value.text;
  }

 private:
  looptap_value find(std::string_view name) const {
    for (const looptap_arg& arg : *this) {
      if (name == arg.name) return arg.value;
    }
    return {};
  }

  const looptap_arg* data_;
  std::size_t count_;
};

/// An event, as a callback receives it. Valid during the call only.
class Event {
 public:
  explicit Event(const looptap_event& event) : event_(&event) {}

  std::string_view name() const { return event_->name; }
  const Position& position() const { return *event_->position; }
  Action action() const { return static_cast<Action>(event_->action); }
  Args args() const { return {event_->args, event_->arg_count}; }

 private:
  const looptap_event* event_;
};

}  // namespace looptap
