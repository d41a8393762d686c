#include "checks/shared/run_rule.hpp"

#include "support/text/json_values.hpp"

namespace looptap::checks {

Shares shares_in(const Fact& fact) {
  return {json_of(fact["shares"].abi()).get<std::map<std::string, double>>()};
}

double Shares::total() const {
  double sum = 0;
  for (const auto& [name, part] : seconds) sum += part;
  return sum;
}

std::vector<json> RunRule::facts(const char* topic) const {
  std::vector<json> all;
  read(topic, [&](const Fact& fact) { all.push_back(json_of(fact.abi())); });
  return all;
}

RunSummary RunRule::run() const {
  RunSummary summary{};
  read("run", [&](const Fact& fact) {
    const Fact traced = fact["traced"];
    const double period = traced["device_seconds"].number();
    const double busy = traced["device_busy_seconds"].number();
    summary = {fact["steps"].integer(),
               fact["step_seconds"].number(),
               fact["typical_step_seconds"].number(),
               shares_in(fact),
               fact["ranks"].integer() > 1,
               traced["steps"].integer(),
               traced["usual_step_seconds"].number(),
               traced["has_data_spans"].is_true(),
               busy,
               period > 0 ? std::optional(busy / period) : std::nullopt,
               traced["which"].text(),
               fact["is_inference"].is_true()};
    for (std::size_t i = 0; i < fact["turns"].size(); ++i) {
      const Fact turn = fact["turns"].at(i);
      summary.models[turn["first_step"].integer()] = turn["model"].integer();
    }
  });
  return summary;
}

std::vector<Stretch> RunRule::stretches() const {
  std::vector<Stretch> all;
  read("steps", [&](const Fact& fact) {
    all.push_back({fact["first_step"].integer(), fact["steps"].integer(), fact["seconds"].number(),
                   fact["between_seconds"].number(), fact["slowest_step"].integer(),
                   fact["slowest_seconds"].number(), fact["begins_attempt"].is_true(),
                   shares_in(fact), fact["load"].is_null() ? 0 : fact["load"]["waiting"].number()});
  });
  return all;
}

std::map<std::int64_t, std::vector<TracedStep>> RunRule::traced_steps(
    std::set<std::int64_t>* warmup) {
  std::map<std::int64_t, std::vector<TracedStep>> by_rank;
  read("traced_steps", [&](const Fact& fact) {
    std::vector<TracedStep>& steps = by_rank[fact["rank"].integer()];
    if (fact["is_warmup"].is_true()) {
      if (warmup != nullptr) warmup->insert(fact["step"].integer());
      return;
    }
    TracedStep& step =
        steps.emplace_back(TracedStep{fact["step"].integer(),
                                      fact["seconds"].number(),
                                      fact["rollout"].number(),
                                      fact["communication"].number(),
                                      {},
                                      &*span_names_.insert(fact["heaviest_span"].text()).first,
                                      fact["training_spans"].integer()});
    for (std::size_t i = 0; i < step.by_phase.size(); ++i)
      step.by_phase.at(i) = fact[TracedStep::phases.at(i)].number();
  });
  return by_rank;
}

bool RunRule::was_on(const char* plugin) const {
  return std::ranges::any_of(facts("status").at(0).value("plugins", json::array()),
                             [&](const json& each) { return each.value("name", "") == plugin; });
}

void RunRule::report(const Finding& finding, const json& evidence) const {
  const ValueTree tree(evidence);
  Rule::report(finding, tree.root().fields, tree.root().count);
}

}  // namespace looptap::checks
