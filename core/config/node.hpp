// A YAML tree whose every part remembers where it was written.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace looptap::config {

struct Origin {
  std::shared_ptr<const std::string> source;  // a file's path, or such as "--set a=1"
  int line = 0;                               // from 1; 0 if the source is no file
  int column = 0;

  static Origin named(std::string source);
  /// "file:line:column", or the source alone.
  std::string str() const;
};

struct Node {
  enum class Kind : std::uint8_t { null, scalar, list, map };

  Kind kind = Kind::null;
  std::string text;
  bool quoted = false;
  std::vector<Node> children;
  Origin origin;

  // For a child of a map.
  std::string key;
  Origin key_origin;
  /// Counts the files and overrides that were applied up to the one that set this node.
  int layer = 0;

  /// What the reader found wrong here. It is reported only if this part of the file is used.
  std::string problem;
  Origin problem_origin;
  /// For a map that was written as a list, and so replaces what it overlays.
  bool was_list = false;

  static Node of(Kind kind, Origin origin = {});
  static Node plain(std::string text, Origin origin = {});
  static Node string(std::string text, Origin origin = {});

  bool is_null() const { return kind == Kind::null; }
  bool is_scalar() const { return kind == Kind::scalar; }
  bool is_list() const { return kind == Kind::list; }
  bool is_map() const { return kind == Kind::map; }

  const Node* find(std::string_view name) const;
  Node* find(std::string_view name);
  /// Follows a dotted path; a number indexes a list.
  const Node* find_path(std::string_view path) const;
  std::vector<std::string> keys() const;

  /// Adds or replaces a child. A null node becomes a map.
  Node& set(std::string name, Node value);
  std::optional<Node> take(std::string_view name);
  /// Becomes `value`, but stays under its own key.
  void assign(Node value);

  /// For messages: "a list", "nothing", "'3x'".
  std::string describe() const;
};

/// `{name: value}`
Node wrap(std::string name, Node value);
std::vector<std::string> split_path(std::string_view path);

}  // namespace looptap::config
