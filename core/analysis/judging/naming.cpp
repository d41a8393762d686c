#include "analysis/judging/naming.hpp"

#include <boost/algorithm/string/replace.hpp>
#include <regex>

#include "support/traces/span_words.hpp"

namespace looptap::analysis {

void note_model(Finding& finding, const RunData& run) {
  const nlohmann::json step = finding.facts.value("step", nlohmann::json());
  if (run.models.from_step.size() > 1 && run.models.count() > 1 && step.is_number_integer())
    finding.facts["model"] = run.models.at(step);
}

void name_models(std::vector<Finding>& findings, const RunData& run) {
  constexpr std::size_t most_told = 2;
  const std::int64_t count = run.models.count();
  std::map<std::pair<std::string, Severity>, std::map<std::int64_t, Finding*>> alike;
  for (Finding& each : findings) {
    const nlohmann::json model = each.facts.value("model", nlohmann::json());
    if (count > 1 && model.is_number_integer()) {
      alike[{each.kind + "/" + each.variety, each.severity}].emplace(model, &each);
      // Where one model is trained at a time, its number takes the place of the name that it got.
      static const std::regex name(R"(\bmodel\d+\.)");
      if (run.losses.curves.size() == 1) each.text = std::regex_replace(each.text, name, "");
      each.text =
          fmt::format("in model {} of {}, {}", model.get<std::int64_t>() + 1, count, each.text);
    }
  }
  for (const auto& [kind, by_model] : alike) {
    if (by_model.size() <= most_told + 1) continue;
    const auto rest = std::next(by_model.begin(), most_told);
    Finding& last = *std::prev(rest)->second;
    last.text +=
        fmt::format("; {} later models have this finding too", by_model.size() - most_told);
    for (auto other = rest; other != by_model.end(); ++other) {
      last.facts["also_in_models"].push_back(other->first);
      other->second->kind.clear();
    }
  }
  std::erase_if(findings, [](const Finding& each) { return each.kind.empty(); });
}

void name_numbered_modules(std::vector<Finding>& findings, const RunData& run) {
  // A later model may have another type of module at the same path.
  if (run.models.count() > 1) return;
  std::set<std::string> labels;
  for (const auto& [label, shapes] : run.shapes.items()) labels.insert(label);
  for (const auto& [name, row] : run.traced.modules) labels.insert(name.substr(name.find('/') + 1));
  for (const std::string& label : labels) {
    const std::string path = module_of("/" + label).path;
    if (!is_only_a_number(path)) continue;
    for (Finding& each : findings)
      boost::replace_all(each.text, "`" + path + "`", "`" + printable(label) + "`");
  }
}

}  // namespace looptap::analysis
