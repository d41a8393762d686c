// Where most of a step goes: a kind of module, an operator, a span of the program's, or a phase.
#include "analysis/findings/kinds.hpp"
#include "support/text/module_names.hpp"

namespace looptap::analysis {
namespace {

using Row = SpanTable::value_type;

/// Spans that count together, as do the modules of one type.
struct Spot {
  std::string type;  // empty unless they are modules
  std::multimap<double, const Row*, std::greater<>> rows{};
  double ns = 0;  // in a step
};

std::vector<Spot> spots_of(const RunData& run) {
  std::map<std::string, Spot> spots;
  const auto add = [&](const std::string& key, const std::string& type, const Row& row) {
    const double ns = run.traced.in_usual_step(row.second.training_ns);
    if (ns <= 0) return;
    Spot& spot = spots.try_emplace(key, Spot{type}).first->second;
    spot.rows.emplace(ns, &row);
    spot.ns += ns;
  };
  for (const Row& row : run.traced.modules)
    add("forward/" + module_of(row.first).type, module_of(row.first).type, row);
  for (const Row& row : run.traced.spans) {
    // The rest of a phase is a place only if its operators say more.
    const bool is_vague = row.first.starts_with("event/") && row.first != "event/optimizer_step" &&
                          row.second.operators.empty();
    if (!is_vague && !row.first.starts_with("device_wait ")) add(row.first, "", row);
  }
  std::vector<Spot> all;
  all.reserve(spots.size());
  for (auto& [key, spot] : spots) all.push_back(std::move(spot));
  std::ranges::stable_sort(all, std::greater(), &Spot::ns);
  return all;
}

void add_heaviest_operator(const SpanRow& row, Finding& finding) {
  if (row.operators.empty()) return;
  const auto& [key, use] =
      *std::ranges::max_element(row.operators, {}, [](const auto& each) { return each.second.ns; });
  const auto& [name, shapes] = key;
  finding.text += fmt::format(". There the heaviest operator is {}{}", printable(name),
                              shapes.empty() ? "" : " on " + shapes);
  finding.facts.update({{"operator", name}, {"shapes", shapes}});
  if (use.flops <= 0 || use.ns <= 0) return;
  finding.text += fmt::format(", at {} GFLOP/s", rounded(use.flops / use.ns));
  finding.facts["flops_per_second"] = use.flops / use.ns * 1e9;
}

const char* advice_on_spot(const RunData& run, const std::string& type) {
  if (type == "MaxPool2d" && run.traced.device.period_ns == 0)
    return "Pooling does little arithmetic. On a CPU it is several times as fast in another "
           "layout: give the model `input.clone(torch::MemoryFormat::ChannelsLast)`, or in "
           "Python `input.clone(memory_format=torch.channels_last)`.";
  if (type == "Embedding")
    return "With the option `sparse`, its gradient has only the rows that were used.";
  return "";
}

Finding describe_spot(const RunData& run, const Spot& spot, double step_ns) {
  const double share = std::min(spot.ns / step_ns, 1.0);
  const auto& [heaviest, row] = *spot.rows.begin()->second;
  std::set<std::string> paths;
  for (const auto& [ns, each] : spot.rows) paths.insert(module_of(each->first).path);
  std::string what = span_in_words(heaviest);
  if (!spot.type.empty()) {
    what = paths.size() > 1 ? fmt::format("the {} {} modules", paths.size(), printable(spot.type))
                            : "`" + printable(module_label(*paths.begin(), spot.type)) + "`";
  }
  Finding finding{Severity::note,
                  "hotspot",
                  fmt::format("{} take{} {:.0f}% of a step ({})", what,
                              !spot.type.empty() && paths.size() > 1 ? "" : "s", 100 * share,
                              show_time(spot.ns)),
                  advice_on_spot(run, spot.type),
                  {{"share", share}, {"span", heaviest}},
                  spot.ns * static_cast<double>(all_steps(run))};
  if (!spot.type.empty()) {
    finding.text += fmt::format(", led by {} with {}", span_in_words(heaviest),
                                show_time(spot.rows.begin()->first));
    finding.facts.update(
        {{"type", spot.type}, {"module", module_of(heaviest).path}, {"modules", paths}});
  }
  add_heaviest_operator(row, finding);
  return finding;
}

/// For a run whose traces name nothing.
Finding largest_share(const RunData& run) {
  const auto largest = static_cast<infer::Share>(std::ranges::max_element(run.seconds.all) -
                                                 run.seconds.all.begin());
  const double share = run.seconds.total() > 0 ? run.share(largest) : 1;
  const std::string phase = run.seconds.total() > 0 ? infer::name_of(largest) : "other";
  return {Severity::note,
          "hotspot",
          fmt::format("{:.0f}% of the time goes to {}", 100 * share,
                      phase == "other" ? "code that no span covers" : "`" + phase + "`"),
          run.traced.active_steps == 0
              ? "No step was traced. With a trace, this would name modules."
              : "",
          {{"share", share}, {"phase", phase}}};
}

}  // namespace

void find_hotspots(const RunData& run, Findings& findings) {
  constexpr double least_share = 0.05;
  constexpr std::size_t most = 3;
  if (all_steps(run) == 0) return;
  const double step_ns = run.traced.in_usual_step(run.traced.usual_ns);
  // On a busy accelerator the host only launches, and device_bound names the heavy module.
  const bool host_sets_pace =
      run.traced.device.period_ns <= 0 || run.traced.device.busy() < 1 - large_share;
  if (step_ns > 0 && host_sets_pace) {
    const std::vector<Spot> spots = spots_of(run);
    for (const Spot& spot : std::span(spots).first(std::min(spots.size(), most))) {
      const double bar = *advice_on_spot(run, spot.type) != '\0' ? large_share / 2 : large_share;
      if (spot.ns >= (has_kind(findings, "hotspot") ? bar : least_share) * step_ns)
        findings.push_back(describe_spot(run, spot, step_ns));
    }
  }
  if (!has_kind(findings, "hotspot")) findings.push_back(largest_share(run));
}

}  // namespace looptap::analysis
