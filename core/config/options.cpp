#include "config/options.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "config/scalars.hpp"
#include "support/text/text.hpp"

namespace looptap::config {
namespace {

template <class T>
std::optional<Node> in_range(std::optional<T> value, const Option& option, const Origin& origin) {
  if (!value) return std::nullopt;
  const auto number = static_cast<double>(*value);
  if ((option.min && number < *option.min) || (option.max && number > *option.max)) {
    return std::nullopt;
  }
  return Node::plain(fmt::format("{}", *value), origin);
}

std::optional<Node> convert(const Node& given, const Option& option) {
  if (!given.is_scalar()) return std::nullopt;
  switch (option.type) {
    case Type::boolean:
      return in_range(parse_bool(given.text), option, given.origin);
    case Type::integer:
      return in_range(parse_int(given.text), option, given.origin);
    case Type::number:
      return in_range(parse_float(given.text), option, given.origin);
    case Type::bytes:
      return in_range(parse_bytes(given.text), option, given.origin);
    case Type::seed:
      return in_range(parse_unsigned(given.text), option, given.origin);
    case Type::text:
      break;
  }
  const bool allowed = option.choices.empty() ||
                       std::ranges::find(option.choices, given.text) != option.choices.end();
  if (!allowed || given.text.find('\0') != std::string::npos) return std::nullopt;
  return Node::string(given.text, given.origin);
}

std::string advice(const Node& given, const Option& option) {
  if (given.is_map() && option.type == Type::text) {
    return "; put text that starts with a {placeholder} in quotes";
  }
  if (given.is_null() && option.fallback) return "; give a value, or remove the key";
  if (!given.is_scalar()) return "";
  if (const auto close = nearest(given.text, option.choices)) {
    return fmt::format("; did you mean '{}'?", *close);
  }
  const bool numeric = option.type == Type::integer || option.type == Type::number;
  if (numeric && given.text.find(',') != std::string::npos) {
    return "; write numbers without commas, as 1000 or 0.5";
  }
  return numeric && !option.help.empty() ? ". " + option.help : "";
}

std::string range_words(const Option& option) {
  if (option.min && option.max) return fmt::format(" from {} to {}", *option.min, *option.max);
  if (option.min) return fmt::format(" of at least {}", *option.min);
  return option.max ? fmt::format(" of at most {}", *option.max) : "";
}

std::string element_expectation(const Option& option) {
  switch (option.type) {
    case Type::boolean:
      return "true or false";
    case Type::integer:
    case Type::seed:
      return "a whole number" + range_words(option);
    case Type::number:
      return "a number" + range_words(option);
    case Type::bytes:
      return "a size in bytes" + range_words(option) + ", such as 64MiB";
    case Type::text:
      break;
  }
  return option.choices.empty() ? "text"
                                : fmt::format("one of {}", fmt::join(option.choices, ", "));
}

void report_unknown_keys(const Node& block, std::span<const Option> options,
                         const BlockContext& context, Diagnostics& diagnostics) {
  std::vector<std::string> valid;
  for (const Option& option : options) valid.push_back(context.prefix + option.name);
  valid.insert(valid.end(), context.other_keys.begin(), context.other_keys.end());
  for (const Node& child : block.children) {
    const std::string shown = context.prefix + child.key;
    const auto has_alias = [&](const Option& option) {
      return std::ranges::count(option.aliases, child.key) > 0;
    };
    if (std::ranges::count(valid, shown) > 0 || std::ranges::any_of(options, has_alias)) continue;
    const bool lacks_space = child.is_null() && shown.find_first_of(":=") != std::string::npos;
    diagnostics.error(child.key_origin,
                      fmt::format("unknown key '{}' in {}; {}", shown, context.what,
                                  lacks_space ? "write 'key: value', with a colon and a space"
                                              : suggest(shown, valid)));
  }
}

/// Under its name or an alias; null if the block does not set it.
const Node* find_option(const Node& block, const Option& option, const std::string& prefix,
                        Diagnostics& diagnostics) {
  const Node* found = block.find(option.name);
  for (const std::string& alias : option.aliases) {
    const Node* other = block.find(alias);
    if (other == nullptr) continue;
    found = found != nullptr ? later_of(found, other, prefix, diagnostics) : other;
  }
  return found;
}

}  // namespace

const Node* later_of(const Node* a, const Node* b, const std::string& prefix,
                     Diagnostics& diagnostics) {
  if (a->layer == b->layer) {
    diagnostics.error(b->key_origin,
                      fmt::format("'{}' sets the same thing as '{}' at {}; keep one of them",
                                  prefix + b->key, prefix + a->key, a->key_origin.str()));
  }
  return b->layer > a->layer ? b : a;
}

std::string Option::expectation() const {
  return (list ? "a list, each item " : "") + element_expectation(*this) +
         (nullable ? ", or null" : "");
}

std::optional<Node> check_value(const Node& given, const Option& option,
                                const std::string& shown_name, Diagnostics& diagnostics) {
  const bool means_null =
      given.is_null() || (given.is_scalar() && (given.text.empty() || given.text == "None"));
  if (option.nullable && means_null) return Node::of(Node::Kind::null, given.origin);

  const auto check_one = [&](const Node& item) {
    std::optional<Node> value = convert(item, option);
    if (!value) {
      diagnostics.error(
          item.origin, fmt::format("'{}' must be {}, but is {}{}", shown_name, option.expectation(),
                                   item.describe(), advice(item, option)));
    }
    return value;
  };
  if (!option.list) return check_one(given);

  Node list = Node::of(Node::Kind::list, given.origin);
  bool valid = true;
  for (const Node& item : given.is_list() ? given.children : std::vector{given}) {
    std::optional<Node> value = check_one(item);
    valid = valid && value.has_value();
    if (value) list.children.push_back(std::move(*value));
  }
  return valid ? std::optional(std::move(list)) : std::nullopt;
}

Node check_block(const Node& block, std::span<const Option> options, const BlockContext& context,
                 Diagnostics& diagnostics) {
  if (block.is_map()) {
    report_unknown_keys(block, options, context, diagnostics);
  } else if (!block.is_null()) {
    diagnostics.error(block.origin, fmt::format("{} takes 'key: value' pairs, but has {}",
                                                context.what, block.describe()));
  }
  const Origin& block_origin = block.key_origin.source ? block.key_origin : block.origin;
  Node values = Node::of(Node::Kind::map, block_origin);
  for (const Option& option : options) {
    const std::string shown = context.prefix + option.name;
    std::optional<Node> value;
    if (const Node* given = find_option(block, option, context.prefix, diagnostics)) {
      value = check_value(*given, option, context.prefix + given->key, diagnostics);
    } else if (!option.fallback) {
      diagnostics.error(block_origin, fmt::format("{} needs '{}': {}", context.what, shown,
                                                  option.expectation()));
    }
    if (!value) {
      value = option.fallback.value_or(Node{});
      value->origin = block_origin;
    }
    values.set(option.name, std::move(*value));
  }
  return values;
}

bool as_bool(const Node& block, std::string_view name) { return block.find(name)->text == "true"; }

std::int64_t as_int(const Node& block, std::string_view name) {
  return parse_int(block.find(name)->text).value_or(0);
}

double as_float(const Node& block, std::string_view name) {
  return parse_float(block.find(name)->text).value_or(0);
}

}  // namespace looptap::config
