#include "config/inherits.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <looptap/plugin/files/home_folder.hpp>
#include <ranges>

#include "base/installation.hpp"
#include "config/options.hpp"
#include "config/yaml_reader.hpp"

namespace looptap::config {
namespace {

namespace fs = std::filesystem;
using KeyPath = std::vector<std::string>;

/// `tree` with nothing but the block at `path`.
std::optional<Node> only(const Node& tree, std::span<const std::string> path) {
  if (path.empty()) return tree;
  const Node* child = tree.find(path.front());
  std::optional<Node> inner = child != nullptr ? only(*child, path.subspan(1)) : std::nullopt;
  if (!inner) return std::nullopt;
  inner->key_origin = child->key_origin;
  return wrap(path.front(), std::move(*inner));
}

class Expander {
 public:
  Expander(const std::string& section, Diagnostics& diagnostics)
      : section_(section.empty() ? KeyPath{} : split_path(section)), diagnostics_(diagnostics) {}

  std::vector<Node> layers_of(Node root) {
    std::error_code ignored;
    chain_.push_back(fs::weakly_canonical(*root.origin.source, ignored).string());
    std::vector<Node> layers;
    KeyPath path;
    visit(root, path, layers);
    layers.push_back(std::move(root));
    chain_.pop_back();
    return layers;
  }

 private:
  void visit(Node& node, KeyPath& path, std::vector<Node>& layers) {
    const auto [in_path, in_section] = std::ranges::mismatch(path, section_);
    if (!node.is_map() || (in_path != path.end() && in_section != section_.end())) return;
    if (const std::optional<Node> given = node.take("inherits")) {
      report_problems(*given, diagnostics_);
      const Option option{.name = "inherits", .nullable = true, .list = true};
      const Node files = check_value(*given, option, option.name, diagnostics_).value_or(Node{});
      for (const Node& file : files.children) inherit(file, path, layers);
    }
    for (Node& child : node.children) {
      path.push_back(child.key);
      visit(child, path, layers);
      path.pop_back();
    }
  }

  void inherit(const Node& name, const KeyPath& path, std::vector<Node>& layers) {
    constexpr int max_files = 100;
    std::error_code ignored;
    const bool is_shipped = !fs::is_regular_file(path_beside_origin(name), ignored) &&
                            name.text.find('/') == std::string::npos &&
                            fs::exists(base::shipped_config(name.text), ignored);
    const fs::path file = is_shipped ? base::shipped_config(name.text) : path_beside_origin(name);
    if (std::ranges::find(chain_, fs::weakly_canonical(file, ignored).string()) != chain_.end()) {
      diagnostics_.fatal(name.origin, fmt::format("'inherits' goes in a circle: {} -> {}",
                                                  fmt::join(chain_, " -> "), file.string()));
    }
    if (++files_ > max_files) {
      diagnostics_.fatal(name.origin, fmt::format("more than {} files are inherited", max_files));
    }
    const std::size_t before = layers.size();
    for (Node& layer : layers_of(read_file(file, diagnostics_, &name.origin))) {
      // A shipped config has no sections, and so stands for the one that is read.
      if (is_shipped && !only(layer, section_)) {
        for (const std::string& key : std::views::reverse(section_)) layer = wrap(key, layer);
      }
      if (std::optional<Node> part = only(layer, path)) layers.push_back(std::move(*part));
    }
    if (layers.size() == before) {
      diagnostics_.error(name.origin, fmt::format("{} has no '{}' to inherit", file.string(),
                                                  fmt::join(path, ".")));
    }
  }

  KeyPath section_;
  Diagnostics& diagnostics_;
  std::vector<std::string> chain_;
  int files_ = 0;
};

}  // namespace

Node read_file(const fs::path& file, Diagnostics& diagnostics, const Origin* cited_at) {
  const Origin origin = cited_at != nullptr ? *cited_at : Origin::named(file.string());
  const std::string what = cited_at != nullptr ? file.string() : "the config";
  std::ifstream stream(file, std::ios::binary);
  std::string bytes;
  std::array<char, 16384> block{};
  while (stream && bytes.size() <= max_config_bytes) {
    stream.read(block.data(), block.size());
    bytes.append(block.data(), static_cast<std::size_t>(stream.gcount()));
  }
  if (bytes.size() > max_config_bytes) {
    diagnostics.fatal(origin,
                      fmt::format("{} is larger than {} MiB", what, max_config_bytes >> 20));
  }
  if (!stream.eof()) {
    diagnostics.fatal(origin, fmt::format("cannot read {}: {}", what, std::strerror(errno)));
  }
  return read_yaml(std::move(bytes), file.string());
}

std::vector<Node> expand_inherits(Node root, const std::string& section, Diagnostics& diagnostics) {
  return Expander(section, diagnostics).layers_of(std::move(root));
}

fs::path path_beside_origin(const Node& path) {
  fs::path written = expand_home(path.text);
  if (path.origin.line == 0) return written;
  return (fs::path(*path.origin.source).parent_path() / written).lexically_normal();
}

}  // namespace looptap::config
