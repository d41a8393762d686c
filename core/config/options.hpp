// Declared options, and checking a block of the config against them.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "config/diagnostics.hpp"
#include "config/node.hpp"

namespace looptap::config {

enum class Type : std::uint8_t { boolean, integer, number, text, bytes, seed };

struct Option {
  std::string name;
  Type type = Type::text;
  std::string help{};
  std::optional<Node> fallback{};  // none: the option is required
  bool nullable = false;
  bool list = false;
  std::optional<double> min{};
  std::optional<double> max{};
  std::vector<std::string> choices{};
  std::vector<std::string> aliases{};

  /// "a whole number of at least 1"
  std::string expectation() const;
};

/// The value in its one canonical spelling, or nothing after reporting why it is not valid.
std::optional<Node> check_value(const Node& given, const Option& option,
                                const std::string& shown_name, Diagnostics& diagnostics);

/// Of two keys that set the same thing, the one from the later file or override. If both are from
/// the same one, that is reported as an error.
const Node* later_of(const Node* a, const Node* b, const std::string& prefix,
                     Diagnostics& diagnostics);

struct BlockContext {
  std::string what;                       // for messages: "schedule 'cyclic'"
  std::vector<std::string> other_keys{};  // valid here, and checked elsewhere
  std::string prefix{};                   // what the user writes before each option's name
};

/// A map with a canonical value for each option. A bad value is reported, and gives the default.
Node check_block(const Node& block, std::span<const Option> options, const BlockContext& context,
                 Diagnostics& diagnostics);

// Read a child of what check_block returned.
bool as_bool(const Node& block, std::string_view name);
std::int64_t as_int(const Node& block, std::string_view name);
double as_float(const Node& block, std::string_view name);

}  // namespace looptap::config
