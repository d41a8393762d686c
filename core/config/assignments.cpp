#include "config/assignments.hpp"

#include <algorithm>
#include <looptap/run/error.hpp>

#include "config/yaml_reader.hpp"
#include "config/yaml_writer.hpp"
#include "support/text/text.hpp"

namespace looptap::config {
namespace {

constexpr std::string_view separators = " \t\r\n;";

void set_origin(Node& node, const Origin& origin) {
  node.origin = node.key_origin = node.problem_origin = origin;
  for (Node& child : node.children) set_origin(child, origin);
}

/// Brackets and quotes are YAML. The rest is taken as typed, with no escapes or comments.
Node parse_value(const std::string& text) {
  if (text.empty() || text == "null" || text == "~") return {};
  const std::size_t colon = text.find(": ");
  const bool is_map = text == "{}" || (text.starts_with('{') && text.ends_with('}') &&
                                       colon != std::string::npos);  // and not "{run_name}/x"
  const bool is_yaml = is_map || text.find_first_of("[\"'") == 0;
  return is_yaml ? read_yaml(text, "value") : Node::plain(text);
}

bool starts_with_key(std::string_view text) {
  const std::size_t end = text.find_first_of("= \t\r\n;[]{}\"'/");
  return end != 0 && end != text.npos && text[end] == '=';
}

/// The index of the quote that closes the one at `open`, or the size of the text.
std::size_t closing_quote(std::string_view text, std::size_t open) {
  std::size_t i = open + 1;
  while (i < text.size() && text[i] != text[open])
    i += text[open] == '"' && text[i] == '\\' ? 2 : 1;
  return std::min(i, text.size());
}

/// `text` neither starts nor ends with a separator.
std::size_t first_assignment_length(std::string_view text) {
  int depth = 0;
  for (std::size_t i = 1; i < text.size(); ++i) {
    const char c = text[i];
    if ((c == '"' || c == '\'') && (depth > 0 || text[i - 1] == '=')) i = closing_quote(text, i);
    if (c == '[' || c == '{') ++depth;
    if (c == ']' || c == '}') --depth;
    if (depth <= 0 && separators.find(c) != separators.npos &&
        starts_with_key(text.substr(text.find_first_not_of(separators, i)))) {
      return i;
    }
  }
  return text.size();
}

}  // namespace

std::optional<Node> parse_assignment(const std::string& assignment, const std::string& flag,
                                     Diagnostics& diagnostics) {
  const Origin origin = Origin::named(flag + " " + assignment);
  const std::size_t equals = assignment.find('=');
  std::vector<std::string> path = split_path(trim(assignment.substr(0, equals)));
  if (equals == std::string::npos || std::ranges::find(path, "") != path.end() ||
      path.size() > max_config_depth) {
    diagnostics.error(origin, "expected KEY=VALUE, such as profiler.enabled=false");
    return std::nullopt;
  }
  Node tree;
  try {
    tree = parse_value(std::string(trim(std::string_view(assignment).substr(equals + 1))));
  } catch (const ConfigError& error) {
    diagnostics.error(origin, error.what());
    return std::nullopt;
  }
  for (auto key = path.rbegin(); key != path.rend(); ++key) tree = wrap(*key, std::move(tree));
  set_origin(tree, origin);
  report_problems(tree, diagnostics);
  return tree;
}

std::vector<std::string> split_assignments(std::string_view text) {
  std::vector<std::string> assignments;
  text = text.substr(0, text.find_last_not_of(separators) + 1);
  while (!text.empty()) {
    text.remove_prefix(text.find_first_not_of(separators));
    const std::size_t length = first_assignment_length(text);
    assignments.emplace_back(text.substr(0, length));
    text.remove_prefix(length);
  }
  return assignments;
}

std::string quote_assignment(const std::string& assignment) {
  const std::size_t equals = assignment.find('=');
  const std::string_view whole = assignment;
  Node value = parse_value(std::string(trim(whole.substr(equals + 1))));
  if (value.text.find_first_of(" \t\r\n;[]{}") != std::string::npos) value.quoted = true;
  return std::string(trim(whole.substr(0, equals))) + "=" + to_flow_yaml(value);
}

}  // namespace looptap::config
