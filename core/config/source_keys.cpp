#include "config/source_keys.hpp"

#include "config/options.hpp"

namespace looptap::config {
namespace {

/// Naming a source's block switches it on, and `NAME: false` is short for `NAME: {enabled: false}`.
Node options_in_block(Node block) {
  if (!block.is_map() && !block.is_null()) return wrap("enabled", std::move(block));
  if (block.find("enabled") == nullptr) {
    block.set("enabled", Node::plain("true", block.key_origin)).layer = -1;  // any key overrides it
  }
  return block;
}

}  // namespace

bool is_key_of_source(const std::string& key, const std::string& name) {
  return key == name || key.starts_with(name + "_");
}

Node take_source(Node& profiler, const std::string& name, Diagnostics& diagnostics) {
  Node source = Node::of(Node::Kind::map, profiler.key_origin);
  if (std::optional<Node> block = profiler.take(name))
    source.children = options_in_block(std::move(*block)).children;
  for (const std::string& key : profiler.keys()) {
    if (!is_key_of_source(key, name)) continue;
    const std::string option = key.substr(name.size() + 1);
    const Node flat = profiler.take(key).value_or(Node{});
    const Node* in_block = source.find(option);
    source.set(option, in_block != nullptr ? *later_of(in_block, &flat, "", diagnostics) : flat);
  }
  if (!source.children.empty()) source.origin = source.children.front().key_origin;
  source.key = name;
  source.key_origin = source.origin;
  return source;
}

}  // namespace looptap::config
