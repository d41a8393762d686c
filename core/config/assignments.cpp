#include "config/assignments.hpp"

#include <algorithm>
#include <looptap/run/error.hpp>

#include "config/yaml_reader.hpp"
#include "config/yaml_writer.hpp"
#include "formats/text.hpp"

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

}  // namespace

std::optional<Node> parse_assignment(const std::string& assignment, const std::string& flag,
                                     Diagnostics& diagnostics) {
  const Origin origin = Origin::named(flag + " " + assignment);
  const std::size_t equals = assignment.find('=');
  std::vector<std::string> path = split_path(formats::trim(assignment.substr(0, equals)));
  if (equals == std::string::npos || std::ranges::find(path, "") != path.end() ||
      path.size() > max_config_depth) {
    diagnostics.error(origin, "expected KEY=VALUE, such as profiler.enabled=false");
    return std::nullopt;
  }
  Node tree;
  try {
    tree = parse_value(std::string(formats::trim(std::string_view(assignment).substr(equals + 1))));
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
  std::vector<std::string> assignments(1);
  int depth = 0;
  char quote = 0;
  for (std::size_t i = text.find_first_not_of(separators); i < text.size(); ++i) {
    const char c = text[i];
    std::string& current = assignments.back();
    if (quote == '"' && c == '\\' && i + 1 < text.size()) {
      current += text.substr(i++, 2);
      continue;
    }
    if (quote != 0) {
      if (c == quote) quote = 0;
    } else if ((c == '"' || c == '\'') && (depth > 0 || current.ends_with('='))) {
      quote = c;
    } else if (c == '[' || c == '{') {
      ++depth;
    } else if (c == ']' || c == '}') {
      --depth;
    } else if (depth <= 0 && separators.find(c) != separators.npos) {
      const std::size_t next = text.find_first_not_of(separators, i);
      if (next == text.npos) break;
      if (starts_with_key(text.substr(next))) {
        assignments.emplace_back();
        depth = 0;
        i = next - 1;
        continue;
      }
    }
    current += c;
  }
  if (assignments.back().empty()) assignments.pop_back();
  return assignments;
}

std::string quote_assignment(const std::string& assignment) {
  const std::size_t equals = assignment.find('=');
  const std::string_view whole = assignment;
  Node value = parse_value(std::string(formats::trim(whole.substr(equals + 1))));
  if (value.text.find_first_of(" \t\r\n;[]{}") != std::string::npos) value.quoted = true;
  return std::string(formats::trim(whole.substr(0, equals))) + "=" + to_flow_yaml(value);
}

}  // namespace looptap::config
