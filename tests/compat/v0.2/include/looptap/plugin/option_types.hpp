// How each C++ type of an option maps to the ABI. Not for direct use.
#pragma once

#include <looptap/abi.h>

#include <array>
#include <charconv>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

namespace looptap::detail {

template <class T, class = void>
struct OptionType {
  static_assert(sizeof(T) == 0,
                "an option is a bool, a number or a std::string, "
                "or a std::optional or std::vector of one of these");
};

template <class T>
struct OptionType<T, std::enable_if_t<std::is_arithmetic_v<T>>> {
  using Element = T;
  static constexpr std::uint32_t number_type = std::is_integral_v<T> ? LOOPTAP_INT : LOOPTAP_FLOAT;
  static constexpr std::uint32_t type =
      std::is_same_v<T, bool> ? std::uint32_t{LOOPTAP_BOOL} : number_type;
  static constexpr std::uint32_t flags = 0;

  static T read(const looptap_value& value) {
    if constexpr (std::is_floating_point_v<T>) {
      return static_cast<T>(value.number);
    } else {
      return static_cast<T>(value.integer);
    }
  }
  static std::string yaml(T value) {
    if constexpr (std::is_same_v<T, bool>) {
      return value ? "true" : "false";
    } else {
      std::array<char, 64> text{};
      return {text.data(), std::to_chars(text.data(), text.data() + text.size(), value).ptr};
    }
  }
};

template <>
struct OptionType<std::string> {
  using Element = std::string;
  static constexpr std::uint32_t type = LOOPTAP_TEXT;
  static constexpr std::uint32_t flags = 0;

  static std::string read(const looptap_value& value) { return value.text; }
  static std::string yaml(const std::string& value) {
    std::string quoted = "\"";
    for (const char c : value) {
      if (c == '"' || c == '\\' || c == '\n') quoted += '\\';
      quoted += c == '\n' ? 'n' : c;
    }
    return quoted + '"';
  }
};

template <class T>
struct OptionType<std::optional<T>> : OptionType<T> {
  static constexpr std::uint32_t flags = OptionType<T>::flags | LOOPTAP_OPTION_NULLABLE;

  static std::optional<T> read(const looptap_value& value) {
    if (value.type == LOOPTAP_NULL) return std::nullopt;
    return OptionType<T>::read(value);
  }
  static std::string yaml(const std::optional<T>& value) {
    return value ? OptionType<T>::yaml(*value) : "null";
  }
};

template <class T>
struct OptionType<std::vector<T>> : OptionType<T> {
  static_assert(OptionType<T>::flags == 0, "a list option holds bools, numbers or strings");
  static constexpr std::uint32_t flags = LOOPTAP_OPTION_LIST;

  static std::vector<T> read(const looptap_value& value) {
    std::vector<T> items;
    items.reserve(value.count);
    for (std::uint32_t i = 0; i < value.count; ++i) {
      items.push_back(OptionType<T>::read(value.items[i]));
    }
    return items;
  }
  static std::string yaml(const std::vector<T>& items) {
    std::string text;
    for (const T& item : items) text += (text.empty() ? "" : ", ") + OptionType<T>::yaml(item);
    return "[" + text + "]";
  }
};

}  // namespace looptap::detail
