#include "tracking/mlflow/sender/entries.hpp"

#include <yaml-cpp/yaml.h>

#include <boost/locale/encoding_utf.hpp>

namespace looptap::plugins::mlflow {
namespace {

using boost::locale::conv::utf_to_utf;

/// MLflow takes what Python calls a letter or a digit. These are the blocks that are only that.
bool is_allowed(char32_t letter) {
  constexpr std::array<std::pair<char32_t, char32_t>, 14> ranges{{{U'-', U':'},
                                                                  {U'A', U'Z'},
                                                                  {U'a', U'z'},
                                                                  {U' ', U' '},
                                                                  {U'À', U'Ö'},
                                                                  {U'Ø', U'ö'},
                                                                  {U'ø', U'ɏ'},
                                                                  {U'Α', U'Ρ'},
                                                                  {U'Σ', U'ω'},
                                                                  {U'Ѐ', U'ҁ'},
                                                                  {U'ぁ', U'ゖ'},
                                                                  {U'ァ', U'ヺ'},
                                                                  {U'一', U'龥'},
                                                                  {U'가', U'힣'}}};
  return std::ranges::any_of(ranges,
                             [&](auto it) { return it.first <= letter && letter <= it.second; });
}

void add_values(const YAML::Node& node, const std::string& path,
                std::map<std::string, std::string>& values) {
  const auto is_plugin = [](const YAML::Node& it) { return it.IsMap() && it.size() == 1; };
  if (node.IsMap() && node.size() > 0) {
    for (const auto& each : node)
      add_values(each.second, path + (path.empty() ? "" : ".") + each.first.Scalar(), values);
  } else if (node.IsSequence() && node.size() > 0 &&
             std::all_of(node.begin(), node.end(), is_plugin)) {
    for (const auto& each : node) add_values(each, path, values);
  } else if (node.IsScalar() || node.IsNull()) {
    values[path] = node.IsNull() ? "null" : node.Scalar();
  } else {
    YAML::Node flow = YAML::Clone(node);
    flow.SetStyle(YAML::EmitterStyle::Flow);
    values[path] = YAML::Dump(flow);
  }
}

}  // namespace

const std::string& key_of(const std::string& name, std::map<std::string, std::string>& keys) {
  if (const auto known = keys.find(name); known != keys.end()) return known->second;
  constexpr std::size_t longest = 240;  // of 250, which leaves room for a number
  std::u32string letters = utf_to_utf<char32_t>(name).substr(0, longest);
  for (std::size_t i = 0; i < letters.size(); ++i) {
    // A key must also be a plain relative path.
    const bool begins_part = i == 0 || letters[i - 1] == U'/';
    const bool is_odd = (begins_part && (letters[i] == U'/' || letters[i] == U'.')) ||
                        (letters[i] == U'/' && i + 1 == letters.size());
    if (is_odd || !is_allowed(letters[i])) letters[i] = U'_';
  }
  const std::string stem = letters.empty() ? "_" : utf_to_utf<char>(letters);
  std::string key = stem;
  const auto is_taken = [&](const auto& each) { return each.second == key; };
  for (int number = 2; std::ranges::any_of(keys, is_taken); ++number)
    key = stem + "_" + std::to_string(number);
  return keys[name] = key;
}

nlohmann::json entry(const std::string& key, std::string value) {
  constexpr std::size_t longest = 5000;  // bytes that every one of its stores takes
  if (value.size() > longest)
    value = utf_to_utf<char>(utf_to_utf<char32_t>(value.substr(0, longest - 3))) + "...";
  return {{"key", key}, {"value", std::move(value)}};
}

std::map<std::string, std::string> values_in(const std::filesystem::path& config) {
  std::map<std::string, std::string> values;
  add_values(YAML::LoadFile(config), "", values);
  return values;
}

}  // namespace looptap::plugins::mlflow
