#include "config/node.hpp"

#include <algorithm>
#include <boost/algorithm/string/split.hpp>
#include <charconv>
#include <utility>

namespace looptap::config {

Origin Origin::named(std::string source) {
  return {.source = std::make_shared<const std::string>(std::move(source))};
}

std::string Origin::str() const {
  if (!source) return "config";
  if (line == 0) return *source;
  return *source + ":" + std::to_string(line) + ":" + std::to_string(column);
}

Node Node::of(Kind kind, Origin origin) {
  Node node;
  node.kind = kind;
  node.origin = std::move(origin);
  return node;
}

Node Node::plain(std::string text, Origin origin) {
  Node node = of(Kind::scalar, std::move(origin));
  node.text = std::move(text);
  return node;
}

Node Node::string(std::string text, Origin origin) {
  Node node = plain(std::move(text), std::move(origin));
  node.quoted = true;
  return node;
}

const Node* Node::find(std::string_view name) const {
  if (!is_map()) return nullptr;
  const auto found = std::ranges::find(children, name, &Node::key);
  return found == children.end() ? nullptr : &*found;
}

Node* Node::find(std::string_view name) {
  return const_cast<Node*>(std::as_const(*this).find(name));
}

const Node* Node::find_path(std::string_view path) const {
  const Node* node = this;
  for (const std::string& part : split_path(path)) {
    if (node->is_list()) {
      std::size_t index = 0;
      const auto [end, error] = std::from_chars(part.data(), part.data() + part.size(), index);
      const bool valid = error == std::errc{} && *end == '\0' && index < node->children.size();
      node = valid ? &node->children[index] : nullptr;
    } else {
      node = node->find(part);
    }
    if (node == nullptr) return nullptr;
  }
  return node;
}

std::vector<std::string> Node::keys() const {
  std::vector<std::string> names;
  if (!is_map()) return names;
  for (const Node& child : children) names.push_back(child.key);
  return names;
}

Node& Node::set(std::string name, Node value) {
  kind = Kind::map;
  if (!value.key_origin.source) value.key_origin = value.origin;
  value.key = std::move(name);
  if (Node* existing = find(value.key)) return *existing = std::move(value);
  return children.emplace_back(std::move(value));
}

std::optional<Node> Node::take(std::string_view name) {
  Node* found = find(name);
  if (found == nullptr) return std::nullopt;
  Node taken = std::move(*found);
  children.erase(children.begin() + (found - children.data()));
  return taken;
}

void Node::assign(Node value) {
  value.key = std::move(key);
  value.key_origin = std::move(key_origin);
  value.layer = layer;
  *this = std::move(value);
}

std::string Node::describe() const {
  if (is_null()) return "nothing";
  if (is_scalar()) return "'" + text + "'";
  return is_list() ? "a list" : "a map";
}

Node wrap(std::string name, Node value) {
  Node map = Node::of(Node::Kind::map, value.origin);
  map.set(std::move(name), std::move(value));
  return map;
}

std::vector<std::string> split_path(std::string_view path) {
  std::vector<std::string> parts;
  boost::split(parts, std::string(path), [](char c) { return c == '.'; });
  return parts;
}

}  // namespace looptap::config
