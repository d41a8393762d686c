#include "analysis/judging/judgement.hpp"

#include <fmt/format.h>

#include <looptap/plugin/text.hpp>

#include "analysis/judging/folding.hpp"
#include "analysis/judging/naming.hpp"
#include "analysis/judging/rule_process.hpp"
#include "analysis/judging/topics.hpp"

namespace looptap::analysis {
namespace {

using registry::ChosenRule;

constexpr const char* failed_check = "check_failed";

class Judge {
 public:
  Judge(const RunData& run, const registry::Checks& checks) : run_(run), checks_(checks) {}

  Judgement judge(std::vector<Finding> given) && {
    for (const std::string& problem : checks_.problems)
      add_failure(
          "", "not all of the run's own `checks:` could be applied: " + printable(problem),
          "`--set plugin_paths=FOLDER` says where its checks are, and `--config` replaces them.");
    for (const ChosenRule& rule : checks_.rules) result_.rules.push_back(apply(rule));
    fold_effects(result_.findings, checks_);
    name_models(result_.findings, run_);
    name_numbered_modules(result_.findings, run_);
    // Within a severity, findings on correctness, which cost no time, come first. Those on speed
    // follow, the costliest first.
    std::ranges::stable_sort(result_.findings, {}, [](const Finding& each) {
      return std::pair(each.cost_seconds > 0, -each.cost_seconds);
    });
    result_.findings.insert(result_.findings.begin(), given.begin(), given.end());
    std::ranges::stable_sort(result_.findings, {}, &Finding::severity);
    result_.is_inference = is_inference(run_);
    result_.verdict = verdict();
    if (checks_.has_gate) check_gate();
    return std::move(result_);
  }

 private:
  void add_failure(const std::string& id, const std::string& text, const char* advice) {
    result_.findings.push_back({Severity::warning, failed_check, text, advice, {{"rule", id}}});
  }

  double timeout_seconds() const {
    auto facts = static_cast<double>(run_.metric_count);
    for (const auto& [rank, steps] : run_.traced.steps) facts += static_cast<double>(steps.size());
    return checks_.timeout_seconds + std::floor(facts / 20'000);
  }

  RuleState apply(const ChosenRule& rule) {
    const bool is_on_training = rule.entry.plugin->group == registry::training_group;
    const auto state = [&](std::string_view name, const std::string& why = "") {
      const bool needs_training = name == "not_seen" && is_on_training && is_inference(run_) &&
                                  !why.ends_with("was off") && !why.ends_with("failed");
      return RuleState{rule.id(), rule.entry.plugin->group, name,
                       needs_training ? only_runs_model : why};
    };
    if (!rule.runs()) return state("ignored");
    const std::span needs(rule.declared().needs, rule.declared().need_count);
    for (const looptap_need& need : needs) {
      const std::string missing = what_is_missing(run_, need);
      if (missing.empty()) continue;
      result_.lacks_checkup |= rule.is_built_in && missing.ends_with("was off");
      return state("not_seen", missing);
    }
    const RuleResult result = run_rule(rule, run_, timeout_seconds());
    if (!result.failure.empty()) {
      add_failure(
          rule.id(),
          fmt::format("the rule `{}` of the check `{}` {}", rule.id(), rule.check, result.failure),
          "This is a fault of the rule, and says nothing about the run.");
      return state("not_seen", "the rule failed");
    }
    for (const Finding& finding : result.findings) {
      result_.findings.push_back(finding);
      if (is_on_training) note_model(result_.findings.back(), run_);
    }
    if (!result.findings.empty()) return state("found");
    if (!result.not_seen.empty()) return state("not_seen", result.not_seen);
    for (const looptap_need& need : needs) {
      if (need.recorder != nullptr && has_failed(run_, need.recorder))
        return state("not_seen", fmt::format("the plugin `{}` failed", need.recorder));
    }
    return state(result.has_ignored ? "ignored" : "passed");
  }

  std::string_view verdict() const {
    bool is_known = true;
    for (const Finding& each : result_.findings) {
      if (each.kind == failed_check) {
        is_known = false;
      } else if (each.severity != Severity::note && !each.is_about_machine()) {
        return "problems";
      }
    }
    bool has_run_any = false;
    for (std::size_t i = 0; i < checks_.rules.size(); ++i) {
      if (result_.rules[i].group != registry::training_group) continue;
      has_run_any = has_run_any || checks_.rules[i].runs();
      if (result_.rules[i].state == "not_seen" || checks_.rules[i].use == ChosenRule::Use::left_out)
        is_known = false;
    }
    return is_known && has_run_any && !result_.is_inference ? "sound" : "unknown";
  }

  bool is_selected_by_id(const std::string& id) const {
    const auto rule = std::ranges::find(checks_.rules, id, &ChosenRule::id);
    return rule != checks_.rules.end() && rule->use == ChosenRule::Use::by_id;
  }

  void check_gate() {
    std::vector<std::string>& failures = result_.gate_failures;
    for (const Finding& each : result_.findings) {
      const bool counts = !each.is_about_machine() || is_selected_by_id(each.kind);
      if (checks_.fail_on &&
          (each.kind == failed_check || (counts && each.severity <= *checks_.fail_on)))
        failures.push_back(
            fmt::format("{}: {} [{}]", name_of(each.severity), each.text, each.kind));
    }
    for (const RuleState& rule : result_.rules) {
      if (rule.state == "not_seen" && is_selected_by_id(rule.id))
        failures.push_back(
            fmt::format("`{}` is selected, but was not seen: {}", rule.id, rule.why_not_seen));
    }
    bool has_checked_any = false;
    for (std::size_t i = 0; i < checks_.rules.size(); ++i)
      has_checked_any |= checks_.rules[i].runs() && result_.rules[i].state != "not_seen";
    if (failures.empty() && !has_checked_any) failures.emplace_back("no rule could be checked");
  }

  const RunData& run_;
  const registry::Checks& checks_;
  Judgement result_;
};

}  // namespace

Judgement judge(const RunData& run, const registry::Checks& checks, std::vector<Finding> given) {
  return Judge(run, checks).judge(std::move(given));
}

}  // namespace looptap::analysis
