// File names with placeholders in Python's format syntax: "ep{epoch}-ba{batch:06d}.json".
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace looptap::formats {

using Placeholders = std::map<std::string, std::variant<std::int64_t, double, std::string>>;

class NameTemplate {
 public:
  NameTemplate() = default;
  /// Throws std::invalid_argument unless `text` can be filled from values like `allowed`.
  NameTemplate(std::string_view text, const Placeholders& allowed);

  std::string fill(const Placeholders& values) const;
  bool uses(std::string_view placeholder) const;

  /// Whether `name` could come from these values and any number for the other placeholders, with
  /// or without the suffix of numbered_name.
  bool matches(const std::string& name, const Placeholders& fixed) const;

 private:
  struct Part {
    std::string literal;  // precedes the placeholder
    std::string placeholder{};
    std::string format{};
  };
  static std::string fill_part(const Part& part, const Placeholders& values);

  std::vector<Part> parts_;
};

}  // namespace looptap::formats
