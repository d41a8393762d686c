// What a rule reads: one line of a topic, or a part of one.
#pragma once

#include <cmath>
#include <looptap/event.hpp>
#include <stdexcept>

namespace looptap {

/// A view of a JSON value, valid while the rule's function has it. Asking for a type that it does
/// not have throws.
class Fact {
 public:
  explicit Fact(const looptap_value& value, std::string_view key = "") : value_(value), key_(key) {}

  /// Null if there is no such key.
  Fact operator[](std::string_view key) const {
    for (std::size_t i = 0; value_.type == LOOPTAP_MAP && i < value_.count; ++i) {
      if (key == value_.fields[i].name) return Fact(value_.fields[i].value, value_.fields[i].name);
    }
    return Fact({}, key);
  }
  /// The number of a list's items; else 0.
  std::size_t size() const { return value_.type == LOOPTAP_LIST ? value_.count : 0; }
  Fact at(std::size_t index) const {
    require(index < size(), "list that long");
    return Fact(value_.items[index], key_);
  }

  bool is_null() const { return value_.type == LOOPTAP_NULL; }
  bool is_true() const { return value_.type == LOOPTAP_BOOL && value_.integer != 0; }
  /// It also takes the three texts that stand for a NaN and the infinities in JSON.
  double number() const {
    if (value_.type == LOOPTAP_FLOAT) return value_.number;
    if (value_.type == LOOPTAP_INT) return static_cast<double>(value_.integer);
    const std::string_view word = value_.type == LOOPTAP_TEXT ? value_.text : "";
    require(word == "NaN" || word == "Infinity" || word == "-Infinity", "number");
    return word == "NaN" ? NAN : word == "Infinity" ? HUGE_VAL : -HUGE_VAL;
  }
  std::int64_t integer() const {
    require(value_.type == LOOPTAP_INT, "whole number");
    return value_.integer;
  }
  std::string text() const {
    require(value_.type == LOOPTAP_TEXT, "text");
    return value_.text;
  }

  const looptap_value& abi() const { return value_; }

 private:
  void require(bool holds, const char* type) const {
    if (!holds)
      throw std::runtime_error("a fact has no " + std::string(type) + " at '" + std::string(key_) +
                               "'");
  }

  looptap_value value_;
  std::string_view key_;
};

}  // namespace looptap
