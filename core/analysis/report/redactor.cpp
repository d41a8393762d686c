#include "analysis/report/redactor.hpp"

#include <algorithm>
#include <fstream>
#include <looptap/plugin/files/names.hpp>
#include <set>

#include "analysis/run_folder/config_values.hpp"
#include "secrets/known.hpp"
#include "secrets/names.hpp"
#include "secrets/redact.hpp"
#include "support/text/shallow_json.hpp"

namespace looptap::analysis {
namespace {

using secrets::withheld_mark;

std::string whole_text(const std::filesystem::path& file) {
  std::ifstream stream(file, std::ios::binary);
  return {std::istreambuf_iterator<char>(stream), {}};
}

/// Adds "hub" for "variables.hub=[withheld]".
void add_withheld_keys(std::string_view text, std::set<std::string, std::less<>>& keys) {
  for (std::size_t at = text.find(withheld_mark); at != text.npos;
       at = text.find(withheld_mark, at + 1)) {
    const std::size_t sign = text.rfind('=', at);
    if (sign == text.npos) continue;
    const std::string_view before = text.substr(0, sign);
    keys.emplace(before.substr(before.find_last_of(". \n;") + 1));
  }
}

/// Adds the secrets that the record locates, and the keys of the overrides that it withholds. Older
/// releases recorded only the latter.
void read_run_record(const std::filesystem::path& file, std::set<std::string, std::less<>>& keys) {
  const nlohmann::json record = parse_shallow_json(whole_text(file));
  add_withheld_keys(record.at("environment").value("LOOPTAP_SET", ""), keys);
  for (const auto& word : record.at("command")) add_withheld_keys(word.get<std::string>(), keys);
  if (!record.contains("secrets_in")) return;
  for (const auto& [name, places] : record.at("secrets_in").items()) {
    const std::string text =
        whole_text(file.parent_path() / std::filesystem::path(name).filename());
    for (const auto& place : places) {
      const std::string as_written = text.substr(place.at(0), place.at(1));
      secrets::withhold(as_written);
      const auto unescaped = nlohmann::json::parse('"' + as_written + '"', nullptr, false);
      if (unescaped.is_string()) secrets::withhold(unescaped.get<std::string>());
    }
  }
}

}  // namespace

Redactor::Redactor(const std::filesystem::path& run_folder, const std::string& config) {
  const std::vector<ConfigValue> values = values_in(config);
  std::set<std::string, std::less<>> withheld_keys;
  const std::filesystem::path record = run_folder / "environ.json";
  for (int attempt = first_free_number(record); attempt-- > 0;) {
    try {
      read_run_record(numbered_name(record, attempt), withheld_keys);
    } catch (const std::exception&) {
      continue;  // a damaged record must not stop the report
    }
  }
  std::size_t copied = 0;
  for (const ConfigValue& value : values) {
    secrets::Hint hint = secrets::Hint::none;
    for (const std::string_view key : value.keys) hint = secrets::hint_of(key, hint);
    if (!value.keys.empty() && value.keys.back() == "withhold")
      secrets::withhold_variables(std::string(value.text));
    secrets::learn_from(value.text);
    const bool was_withheld =
        value.text.find("${") == value.text.npos &&
        value.text.find(withheld_mark) == value.text.npos &&
        std::ranges::any_of(value.keys, [&](auto key) { return withheld_keys.contains(key); });
    if (was_withheld) secrets::withhold(value.text);
    if (!secrets::is_secret(hint, value.text)) continue;
    secrets::withhold(value.text);
    const auto begin = static_cast<std::size_t>(value.text.data() - config.data());
    config_.append(config, copied, begin - copied).append(withheld_mark);
    copied = begin + value.text.size();
  }
  redact(config_.append(config, copied));
}

void Redactor::redact(std::string& text) const { text = secrets::redact(text); }

void Redactor::redact(nlohmann::json& data) const {
  if (data.is_string()) redact(data.get_ref<std::string&>());
  if (!data.is_structured()) return;
  for (nlohmann::json& item : data) redact(item);
}

}  // namespace looptap::analysis
