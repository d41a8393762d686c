#include "analysis/comparison/config_differences.hpp"

#include <algorithm>
#include <set>

#include "analysis/run_folder/config_values.hpp"

namespace looptap::analysis {
namespace {

using nlohmann::json;

/// Maps of maps, with text at the leaves. A list's items are joined.
json tree_of(const std::string& config) {
  json tree = json::object();
  for (const ConfigValue& value : values_in(config)) {
    json* node = &tree;
    for (const std::string_view key : value.keys) {
      if (!node->is_object()) *node = json::object();
      node = &(*node)[std::string(key)];
    }
    if (node->is_object()) continue;
    *node = (node->is_string() ? node->get<std::string>() + ", " : "") + std::string(value.text);
  }
  for (const char* own_to_each : {"run_name", "experiment"}) tree.erase(own_to_each);
  return tree;
}

void add_differences(const std::string& path, const std::vector<json>& nodes, json& differences) {
  const auto agrees_with = [](const json& one) {
    return [&](const json& it) { return it == one; };
  };
  if (std::ranges::all_of(nodes, agrees_with(nodes.front()))) return;
  const auto block = std::ranges::find_if(nodes, &json::is_object);
  const auto is_other_block = [&](const json& each) { return each.is_object() && each != *block; };
  // The top-level blocks always list what they hold.
  if (block == nodes.end() ||
      (path.find('.') != path.npos && std::ranges::none_of(nodes, is_other_block))) {
    for (const json& each : nodes)
      differences[path].push_back(each.is_object() ? json("on") : each);
    return;
  }
  std::set<std::string> keys;
  for (const json& each : nodes) {
    if (!each.is_object()) continue;
    for (const auto& item : each.items()) keys.insert(item.key());
  }
  for (const std::string& key : keys) {
    std::vector<json> children;
    children.reserve(nodes.size());
    for (const json& each : nodes) children.push_back(each.contains(key) ? each.at(key) : json());
    add_differences(path.empty() ? key : std::string(path).append(".").append(key), children,
                    differences);
  }
}

/// Where some runs lack the key and the others agree on it: null for those, and "on" for these.
json presence_in(const json& values) {
  json presence = json::array();
  std::set<json> kinds;
  for (const json& value : values) {
    presence.push_back(value.is_null() ? json() : json("on"));
    kinds.insert(value);
  }
  return kinds.size() == 2 && kinds.contains(json()) ? presence : json();
}

/// A trace source is a row of keys such as torch_prof_folder, and no block.
json with_sources_folded(json differences) {
  constexpr std::size_t fewest_keys = 3;
  std::map<std::pair<std::string, json>, std::vector<std::string>> groups;
  for (const auto& [key, values] : differences.items()) {
    if (const json presence = presence_in(values);
        key.starts_with("profiler.") && !presence.is_null())
      groups[{key.substr(0, key.find('_')), presence}].push_back(key);
  }
  for (const auto& [group, keys] : groups) {
    if (keys.size() < fewest_keys || keys.front().rfind('.') != keys.front().find('.')) continue;
    for (const std::string& key : keys) differences.erase(key);
    const std::string common(keys.front().begin(),
                             std::ranges::mismatch(keys.front(), keys.back()).in1);
    differences[common.substr(0, common.rfind('_'))] = group.second;
  }
  return differences;
}

}  // namespace

json config_differences(const std::vector<std::string>& configs) {
  std::vector<json> trees(configs.size());
  std::ranges::transform(configs, trees.begin(), tree_of);
  json differences = json::object();
  add_differences("", trees, differences);
  return with_sources_folded(std::move(differences));
}

}  // namespace looptap::analysis
