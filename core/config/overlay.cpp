#include "config/overlay.hpp"

namespace looptap::config {
namespace {

enum class Place : std::uint8_t {
  root,
  experiments,
  profiler,
  debugging,
  plugins,
  plugin,
  schedule,
  other
};

Place place_of(const Node& child, Place parent) {
  const std::string& key = child.key;
  switch (parent) {
    case Place::root:
      if (key == "profiler") return Place::profiler;
      if (key == "debugging") return Place::debugging;
      if (key == "experiments") return Place::experiments;
      return key == "callbacks" || key == "stores" ? Place::plugins : Place::other;
    case Place::experiments:
      return Place::root;
    case Place::profiler:
      if (key == "prof_schedule") return Place::schedule;
      return key == "prof_trace_handlers" ? Place::plugins : Place::other;
    case Place::debugging:
      return key == "forward_hooks" ? Place::plugins : Place::other;
    case Place::plugins:
      return Place::plugin;
    case Place::plugin:
      return key == "schedule" ? Place::schedule : Place::other;
    default:
      return Place::other;
  }
}

bool is_bare_name(const Node& node) {
  return node.is_scalar() && node.text.find("${") == std::string::npos;
}

Node with_defaults(const Node& name) {
  return wrap(name.text, Node::of(Node::Kind::null, name.origin));
}

/// Leaves a list with a malformed item as it is, for the checks to report.
void list_to_map(Node& list) {
  Node map = Node::of(Node::Kind::map, list.origin);
  map.was_list = true;
  for (const Node& item : list.children) {
    const Node entry = is_bare_name(item) ? with_defaults(item) : item;
    if (!entry.is_map() || entry.children.size() != 1) return;
    const Node& body = entry.children.front();
    std::string label = body.key;
    for (int n = 1; map.find(label) != nullptr; ++n) {
      label = plugin_name(body.key) + "+" + std::to_string(n);
    }
    map.set(label, body);
  }
  list.assign(std::move(map));
}

void normalise(Node& node, Place place) {
  if ((place == Place::schedule || place == Place::plugins) && is_bare_name(node)) {
    node.assign(with_defaults(node));
    node.was_list = place == Place::plugins;
  }
  if (place == Place::plugins && node.is_list()) list_to_map(node);
  if (place == Place::other || !node.is_map()) return;
  for (Node& child : node.children) normalise(child, place_of(child, place));
}

void set_layer(Node& node, int layer) {
  node.layer = layer;
  for (Node& child : node.children) set_layer(child, layer);
}

void merge(Node& base, Node top, Place place) {
  // An empty value changes nothing, except that it removes a plugin's own schedule.
  if (top.is_null() && base.is_map() && top.key != "schedule") return;
  const bool mergeable = base.is_map() && top.is_map() && !top.was_list;
  if (!mergeable ||
      (place == Place::schedule && !top.children.empty() && base.keys() != top.keys())) {
    base = std::move(top);
    return;
  }
  for (Node& child : top.children) {
    if (Node* existing = base.find(child.key)) {
      const Place inner = place_of(child, place);
      merge(*existing, std::move(child), inner);
    } else {
      base.children.push_back(std::move(child));
    }
  }
}

}  // namespace

void normalise_shapes(Node& root) { normalise(root, Place::root); }

void overlay(Node& base, Node top) {
  set_layer(top, ++base.layer);
  merge(base, std::move(top), Place::root);
}

std::string plugin_name(const std::string& label) { return label.substr(0, label.find('+')); }

}  // namespace looptap::config
