#include "analysis/judging/folding.hpp"

#include <span>

namespace looptap::analysis {
namespace {

/// The step in a finding's evidence, if it has one.
std::optional<double> step_of(const Finding& finding) {
  const nlohmann::json step = finding.facts.value("step", nlohmann::json());
  return step.is_number() ? std::optional(step.get<double>()) : std::nullopt;
}

bool explains(const Finding& cause, const looptap_effect& declared, const Finding& effect) {
  if (declared.id != effect.kind && declared.id != effect.kind + "/" + effect.variety) return false;
  if (cause.facts.contains("model") && effect.facts.contains("model") &&
      cause.facts.at("model") != effect.facts.at("model"))
    return false;
  if (declared.relation == LOOPTAP_SUPERSEDES) return cause.severity <= effect.severity;
  const std::optional<double> first = step_of(cause);
  const std::optional<double> second = step_of(effect);
  if (declared.relation == LOOPTAP_CAUSES || !first || !second) return true;
  if (declared.relation == LOOPTAP_CAUSES_LATER) return *second > *first;
  // Samples grow sparser as a run goes on, so they may show an effect late.
  return std::abs(*second - *first) <= std::clamp(std::min(*first, *second) / 2, 10.0, 400.0);
}

void tell_as_part(Finding& cause, const Finding& effect) {
  cause.text += "; " + effect.text;
  cause.severity = std::min(cause.severity, effect.severity);
  if (!effect.is_about_machine()) cause.flags &= ~LOOPTAP_ABOUT_MACHINE;
  nlohmann::json& also = cause.facts["also"];
  if (!also.is_array()) also = nlohmann::json::array();
  also.push_back(effect.kind);
  for (const nlohmann::json& id : effect.facts.value("also", nlohmann::json::array()))
    also.push_back(id);
  if (effect.facts.contains("module")) cause.facts.emplace("module", effect.facts.at("module"));
}

}  // namespace

void fold_effects(std::vector<Finding>& findings, const registry::Checks& checks) {
  // Where two findings can each cause the other, as a NaN and a divergence can, the earlier wins.
  std::ranges::stable_sort(findings, {},
                           [](const Finding& each) { return step_of(each).value_or(HUGE_VAL); });
  std::ranges::stable_sort(findings, {}, &Finding::severity);
  // If A explains B and B explains C, then both B and C are folded into A.
  std::map<const Finding*, Finding*> folded_into;
  for (Finding& cause : findings) {
    const auto chosen = std::ranges::find(checks.rules, cause.kind, &registry::ChosenRule::id);
    if (chosen == checks.rules.end()) continue;
    const looptap_rule& rule = chosen->declared();
    Finding* root = &cause;
    while (folded_into.contains(root)) root = folded_into.at(root);
    for (const looptap_effect& declared : std::span(rule.effects, rule.effect_count)) {
      for (const Finding& effect : findings) {
        if (&effect == root || folded_into.contains(&effect) || !explains(cause, declared, effect))
          continue;
        if (declared.relation != LOOPTAP_SUPERSEDES) tell_as_part(*root, effect);
        folded_into[&effect] = root;
      }
    }
  }
  std::vector<Finding> roots;
  std::ranges::copy_if(findings, std::back_inserter(roots),
                       [&](const Finding& each) { return !folded_into.contains(&each); });
  findings = std::move(roots);
}

}  // namespace looptap::analysis
