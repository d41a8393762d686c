#include <fmt/format.h>

#include <boost/algorithm/string/replace.hpp>
#include <set>

#include "analysis/judging/finding.hpp"
#include "cli/shared.hpp"
#include "support/text/text.hpp"

namespace looptap::cli {
namespace {

std::string text_of(const char* declared) {
  return std::string(trim(declared != nullptr ? declared : ""));
}

Json describe_rule(const registry::Plugin& rule) {
  const looptap_rule& declared = *rule.descriptor.rule;
  Json needs = Json::array();
  for (const looptap_need& need : std::span(declared.needs, declared.need_count))
    needs.push_back({{"topic", text_of(need.topic)}, {"recorder", text_of(need.recorder)}});
  return {{"id", rule.name},
          {"group", rule.group},
          {"severity", analysis::name_of(static_cast<Severity>(declared.severity))},
          {"summary", rule.summary},
          {"explanation", text_of(declared.explanation)},
          {"wrong", text_of(declared.wrong)},
          {"right", text_of(declared.right)},
          {"needs", needs},
          {"options", options_to_json(rule.options)}};
}

void print_rule(const registry::Plugin& rule) {
  const Json facts = describe_rule(rule);
  const auto text = [&](const char* key) { return facts.at(key).get<std::string>(); };
  fmt::print("{} ({}, {})\n{}\n", rule.name, rule.group, text("severity"), rule.summary);
  if (!text("explanation").empty()) fmt::print("\n{}\n", text("explanation"));
  for (const auto& [key, title] : {std::pair("wrong", "Wrong"), std::pair("right", "Right")}) {
    if (!text(key).empty())
      fmt::print("\n{}:\n\n    {}\n", title, boost::replace_all_copy(text(key), "\n", "\n    "));
  }
  for (const Json& need : facts.at("needs")) {
    if (need.at("recorder") != "")
      fmt::print("\nIts facts come from the plugin `{}`.\n",
                 need.at("recorder").get<std::string>());
  }
  if (!rule.options.empty()) fmt::print("\nOptions, under checks.rules.{}:\n", rule.name);
  print_options(rule.options);
}

}  // namespace

void explain(const ConfigArgs& config, const std::string& id, bool json) {
  std::vector<const registry::Plugin*> rules = rules_in(installed_plugins(config));
  std::set<std::string> names;
  for (const registry::Plugin* rule : rules) names.insert({rule->name, rule->group});
  std::erase_if(rules, [&](const auto* rule) {
    return !id.empty() && rule->name != id && rule->group != id;
  });
  if (rules.empty())
    throw ConfigError(fmt::format("there is no rule or group '{}'; {}", id,
                                  suggest(id, {names.begin(), names.end()})));
  Json all = Json::array();
  for (const registry::Plugin* rule : rules) all.push_back(describe_rule(*rule));
  if (json) return print_json(all);
  if (const auto one = std::ranges::find(rules, id, &registry::Plugin::name); one != rules.end())
    return print_rule(**one);
  for (const Json& rule : all) {
    const auto text = [&](const char* key) { return rule.at(key).get<std::string>(); };
    fmt::print("{:<17} {:<9} {:<8} {}\n", text("id"), text("group"), text("severity"),
               text("summary"));
  }
}

}  // namespace looptap::cli
