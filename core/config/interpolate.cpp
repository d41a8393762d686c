#include "config/interpolate.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

#include "config/withheld.hpp"
#include "config/yaml_reader.hpp"
#include "support/text/shell.hpp"
#include "support/text/text.hpp"

namespace looptap::config {
namespace {

void list_paths(const Node& node, const std::string& prefix, std::vector<std::string>& paths) {
  if (!node.is_map()) return;
  for (const Node& child : node.children) {
    paths.push_back(prefix + child.key);
    list_paths(child, prefix + child.key + ".", paths);
  }
}

/// The key by which --set replaces `wanted`, or the list that holds it.
std::optional<std::string> key_of(const Node& wanted, const Node& node) {
  if (&node == &wanted) return "";
  for (const Node& child : node.children) {
    const std::optional<std::string> rest = key_of(wanted, child);
    if (rest) return node.is_list() ? "" : child.key + (rest->empty() ? "" : "." + *rest);
  }
  return std::nullopt;
}

class Interpolator {
 public:
  Interpolator(const Node& config, const Node& whole_file, Diagnostics& diagnostics)
      : config_(config), whole_file_(whole_file), diagnostics_(diagnostics) {}

  std::optional<Node> expand(const Node& node) {
    bytes_ += node.text.size();
    if (++nodes_ > 2 * max_config_nodes || bytes_ > 8 * max_config_bytes) {
      diagnostics_.fatal(node.origin, "the config is too large once its ${...} are expanded");
    }
    if (node.is_scalar()) return expand_text(node);
    Node result = Node::of(node.kind, node.origin);
    result.was_list = node.was_list;
    for (const Node& child : node.children) {
      if (std::optional<Node> value = expand(child)) {
        value->key = child.key;
        value->key_origin = child.key_origin;
        value->layer = child.layer;
        result.children.push_back(std::move(*value));
      }
    }
    return result;
  }

 private:
  std::optional<Node> expand_text(const Node& node) {
    Node result = node;
    result.text.clear();
    std::string_view rest = node.text;
    for (std::size_t open = rest.find("${"); open != rest.npos; open = rest.find("${")) {
      result.text += rest.substr(0, open);
      if (open > 0 && rest[open - 1] == '$') {
        result.text += '{';
        rest.remove_prefix(open + 2);
        continue;
      }
      const std::size_t close = rest.find('}', open);
      if (close == rest.npos) return fail(node, "'${' is never closed; write '$${' to keep it");
      const std::string path(trim(rest.substr(open + 2, close - open - 2)));
      std::optional<Node> value = resolve(path, node);
      if (!value || close + 1 - open == node.text.size()) return value;
      if (!value->is_scalar()) {
        return fail(node, fmt::format("'${{{}}}' is {}, which cannot be part of a text", path,
                                      value->describe()));
      }
      result.text += value->text;
      rest.remove_prefix(close + 1);
    }
    result.text += rest;
    return result;
  }

  std::optional<Node> resolve(const std::string& path, const Node& user) {
    if (path.starts_with(variable_prefix))
      return variable(path.substr(variable_prefix.size()), user);
    const Node* target = config_.find_path(path);
    if (target == nullptr) target = whole_file_.find_path(path);
    if (target == nullptr && path == withheld_name)
      return fail(user, "a secret was withheld here; write it in, or " + how_to_supply(user));
    if (target == nullptr) return fail(user, missing(path));
    if (std::ranges::find(active_, target) != active_.end()) {
      return fail(user, fmt::format("'${{{}}}' refers back to itself", path));
    }
    if (active_.size() >= max_config_depth) return fail(user, "too long a chain of ${...}");
    report_problems(*target, diagnostics_);
    active_.push_back(target);
    std::optional<Node> value = expand(*target);
    active_.pop_back();
    return value;
  }

  std::optional<Node> variable(const std::string& name, const Node& user) {
    const char* value = std::getenv(name.c_str());
    if (value == nullptr) {
      return fail(user, fmt::format("the environment variable {} is not set; set it, or {}", name,
                                    how_to_supply(user)));
    }
    Node result = user;
    result.text = value;
    return result;
  }

  std::string how_to_supply(const Node& user) const {
    return fmt::format("pass {}=VALUE with --set or in LOOPTAP_SET",
                       shell_word(key_of(user, config_).value_or("KEY")));
  }

  std::string missing(const std::string& path) const {
    if (path.find(':') != std::string::npos) {
      return fmt::format(
          "'${{{}}}' is not supported: only a key of the config can be named, or a variable as "
          "${{env:NAME}}. To pass a value in, use --set or LOOPTAP_SET",
          path);
    }
    std::vector<std::string> paths;
    list_paths(config_, "", paths);
    list_paths(whole_file_, "", paths);
    std::optional<std::string> close = nearest("variables." + path, paths);
    if (close != "variables." + path) close = nearest(path, paths);
    return fmt::format(
        "'${{{}}}' names no key of the config; {}", path,
        close ? fmt::format("did you mean '${{{}}}'?", *close) : "define it under 'variables:'");
  }

  std::nullopt_t fail(const Node& node, std::string message) {
    diagnostics_.error(node.origin, std::move(message));
    return std::nullopt;
  }

  const Node& config_;
  const Node& whole_file_;
  Diagnostics& diagnostics_;
  std::vector<const Node*> active_;
  std::size_t nodes_ = 0;
  std::size_t bytes_ = 0;
};

}  // namespace

Node interpolate(const Node& config, const Node& whole_file, Diagnostics& diagnostics) {
  return Interpolator(config, whole_file, diagnostics).expand(config).value_or(Node{});
}

}  // namespace looptap::config
