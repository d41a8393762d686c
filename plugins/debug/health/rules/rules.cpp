#include "debug/health/rules/rules.hpp"

#include <fmt/format.h>

#include <looptap/plugin/text.hpp>

namespace looptap::plugins {
namespace {

using MaybeFinding = std::optional<Finding>;

/// Several losses mostly share a cause, so only the gravest and earliest is given.
MaybeFinding worst_of(const Losses& losses, bool has_fixed_objective, decltype(diverged) rule) {
  const auto order = [](const Finding& each) {
    return std::pair(each.severity, each.facts.at("step").get<std::int64_t>());
  };
  MaybeFinding worst;
  for (const auto& [name, curve] : losses.curves) {
    MaybeFinding found = rule(name, curve, has_fixed_objective);
    if (found && (!worst || order(*found) < order(*worst))) worst = std::move(found);
  }
  return worst;
}

/// Tells of `effect` as part of `cause`, if there are both.
void fold(MaybeFinding& cause, MaybeFinding& effect) {
  if (!cause || !effect) return;
  cause->text += "; " + effect->text;
  cause->severity = std::min(cause->severity, effect->severity);
  cause->facts["also"].push_back(effect->kind);
  if (effect->facts.contains("module") && !cause->facts.contains("module"))
    cause->facts["module"] = effect->facts.at("module");
  effect.reset();
}

bool are_close(const MaybeFinding& one, const MaybeFinding& other) {
  if (!one || !other) return false;
  // Samples grow sparser as a run goes on, so they may show an effect late.
  const auto [first, second] =
      std::minmax({one->facts.at("step").get<double>(), other->facts.at("step").get<double>()});
  return second - first <= std::clamp(first / 2, 10.0, 400.0);
}

}  // namespace

std::vector<Finding> diagnose(const Losses& losses, ParameterList parameters,
                              bool has_fixed_objective) {
  MaybeFinding divergence = worst_of(losses, has_fixed_objective, diverged);
  MaybeFinding spike =
      divergence ? std::nullopt : worst_of(losses, has_fixed_objective, loss_spike);
  MaybeFinding exploding = exploding_gradient(parameters);
  MaybeFinding dead = dead_units(parameters);
  // Dead units and a blow-up both starve the layers before them.
  MaybeFinding vanishing = dead || divergence ? std::nullopt : vanishing_gradient(parameters);
  MaybeFinding zero = dead || vanishing ? std::nullopt : zero_gradient(parameters);
  MaybeFinding missing = no_gradient(parameters);

  fold(divergence, exploding);
  fold(divergence, dead);
  if (are_close(spike, exploding)) fold(spike, exploding);
  if (are_close(dead, spike)) fold(dead, spike);
  std::vector<Finding> findings;
  for (MaybeFinding* each : {&divergence, &missing, &zero, &dead, &exploding, &vanishing, &spike}) {
    if (*each) findings.push_back(std::move(**each));
  }
  return findings;
}

std::string loss_in_words(const std::string& name) {
  return name == "loss" ? "the loss" : "`" + printable(name) + "`";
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
    text += fmt::format("{}`{}`", i == 0 ? "" : between, printable(names[i]));
  }
  return shown < names.size() ? fmt::format("{} and {} more", text, names.size() - shown) : text;
}

}  // namespace looptap::plugins
