// Appends JSON values to a string. A trace has millions of events, and building each with a JSON
// library is 20 times slower.
#pragma once

#include <looptap/abi.h>

#include <cmath>
#include <cstdint>
#include <looptap/plugin/redaction.hpp>
#include <looptap/plugin/text.hpp>

namespace looptap {

namespace detail {

template <class T>
void append_number(std::string& out, T value) {
  std::array<char, 32> text;  // NOLINT(*-member-init): to_chars fills it
  const char* end = std::to_chars(text.data(), text.data() + text.size(), value).ptr;
  out.append(text.data(), static_cast<std::size_t>(end - text.data()));
}

inline bool is_plain_in_json(unsigned char c) {
  return c >= 0x20 && c < 0x80 && c != '"' && c != '\\';
}

}  // namespace detail

/// Appends the text in quotes. A byte that is not UTF-8 becomes U+FFFD.
inline void append_json_string(std::string& out, std::string_view text) {
  constexpr std::string_view hex = "0123456789abcdef";
  out += '"';
  while (true) {
    std::size_t plain = 0;
    while (plain < text.size() && detail::is_plain_in_json(static_cast<unsigned char>(text[plain])))
      ++plain;
    out += text.substr(0, plain);
    text.remove_prefix(plain);
    if (text.empty()) break;

    const auto c = static_cast<unsigned char>(text.front());
    const std::size_t length = detail::utf8_sequence_length(text);
    if (length == 0) {
      out += "\\ufffd";
    } else if (length > 1) {
      out += text.substr(0, length);
    } else if (c < 0x20) {
      out += {'\\', 'u', '0', '0', hex[c >> 4], hex[c & 15]};
    } else {
      out += {'\\', text.front()};
    }
    text.remove_prefix(length == 0 ? 1 : length);
  }
  out += '"';
}

inline void append_json_int(std::string& out, std::int64_t value) {
  detail::append_number(out, value);
}

/// JSON has no NaN or infinity, so they become the strings "NaN", "Infinity" and "-Infinity".
inline void append_json_float(std::string& out, double value) {
  if (std::isfinite(value)) {
    detail::append_number(out, value);
  } else if (std::isnan(value)) {
    out += "\"NaN\"";
  } else {
    out += value > 0 ? "\"Infinity\"" : "\"-Infinity\"";
  }
}

namespace detail {

/// Nanoseconds as microseconds, with exactly three decimals.
inline void append_microseconds(std::string& out, std::int64_t nanoseconds) {
  if (nanoseconds < 0) out += '-';
  const auto bits = static_cast<std::uint64_t>(nanoseconds);
  const std::uint64_t size = nanoseconds < 0 ? 0 - bits : bits;
  detail::append_number(out, size / 1000);
  const auto digit = [&](std::uint64_t unit) {
    return static_cast<char>('0' + (size / unit % 10));
  };
  out += {'.', digit(100), digit(10), digit(1)};
}

}  // namespace detail

/// Secrets in a text are withheld.
inline void append_json_value(std::string& out, const looptap_value& value) {
  switch (value.type) {
    case LOOPTAP_BOOL:
      out += value.integer != 0 ? "true" : "false";
      break;
    case LOOPTAP_INT:
      append_json_int(out, value.integer);
      break;
    case LOOPTAP_FLOAT:
      append_json_float(out, value.number);
      break;
    case LOOPTAP_TEXT:
      append_json_string(out, redact(value.text));
      break;
    case LOOPTAP_LIST:
      out += '[';
      for (std::uint32_t i = 0; i < value.count; ++i) {
        if (i > 0) out += ',';
        append_json_value(out, value.items[i]);
      }
      out += ']';
      break;
    case LOOPTAP_MAP:
      out += '{';
      for (std::uint32_t i = 0; i < value.count; ++i) {
        if (i > 0) out += ',';
        append_json_string(out, value.fields[i].name);
        append_json_value(out += ':', value.fields[i].value);
      }
      out += '}';
      break;
    default:
      out += "null";
  }
}

}  // namespace looptap
