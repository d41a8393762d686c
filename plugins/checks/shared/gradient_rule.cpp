#include "checks/shared/gradient_rule.hpp"

namespace looptap::checks {

void GradientRule::judge() {
  // The ranks of a data-parallel job have the same gradients.
  const std::vector<json> ranks = facts("health");
  std::vector<ParameterHealth> parameters;
  if (!ranks.empty()) parameters = ranks.front().at("parameters");
  if (parameters.empty()) return not_seen("`health` has recorded no gradient");
  std::erase_if(parameters, [&](const ParameterHealth& each) { return is_ignored(each.name); });
  const RunSummary summary = run();
  std::map<std::int64_t, std::vector<ParameterHealth>> by_model;
  for (ParameterHealth& each : parameters)
    by_model[summary.model_at(each.first_step)].push_back(std::move(each));
  for (const auto& [model, own] : by_model) judge_parameters(own);
}

void GradientRule::report_on_gradients(Finding finding, const json& evidence) const {
  constexpr std::int64_t steps_to_join_in = 100;  // a layer may be meant to start late
  finding.waits_for_end = run().steps < steps_to_join_in;
  report(finding, evidence);
}

void GradientRule::require_samples(ParameterList parameters) const {
  if (std::ranges::none_of(parameters, &ParameterHealth::is_sampled))
    not_seen("too few gradients were sampled");
}

std::vector<std::string> modules_of(const std::vector<const ParameterHealth*>& parameters) {
  std::vector<std::string> modules;
  for (const ParameterHealth* each : parameters) {
    if (modules.empty() || modules.back() != each->module()) modules.push_back(each->module());
  }
  return modules;
}

std::string names_in_words(const std::vector<std::string>& names) {
  const std::size_t shown = names.size() <= 4 ? names.size() : 3;
  std::string text;
  for (std::size_t i = 0; i < shown; ++i) {
    const char* between = i + 1 == names.size() ? " and " : ", ";
    text += fmt::format("{}`{}`", i == 0 ? "" : between, names[i]);
  }
  return shown < names.size() ? fmt::format("{} and {} more", text, names.size() - shown) : text;
}

}  // namespace looptap::checks
