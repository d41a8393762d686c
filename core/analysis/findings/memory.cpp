// Memory that has run out, or keeps growing.
#include "analysis/findings/kinds.hpp"
#include "support/text/memory_words.hpp"

namespace looptap::analysis {
namespace {

using nlohmann::json;

bool has_died(const RunData& run, std::int64_t rank) {
  return std::ranges::any_of(run.statuses, [&](const json& status) {
    return status.at("rank") == rank && status.at("state") == "dead";
  });
}

std::optional<Finding> failed_allocation(const RunData& run, const json& memory) {
  const json& failure = memory.at("failure");
  if (failure.is_null()) return std::nullopt;
  const bool went_on =
      !run.stretches.empty() && run.stretches.back().first_step + run.stretches.back().steps >
                                    failure.at("step").get<std::int64_t>() + 1;
  return Finding{
      went_on ? Severity::warning : Severity::error, "out_of_memory", failure_in_words(failure),
      went_on ? "The program went on, so it may only have been trying a size." : "", failure};
}

/// The kernel's OOM killer leaves no word, but a job that it ends was near its limit.
std::optional<Finding> killed_near_limit(const json& memory) {
  const json& process = memory.at("process");
  if (process.at("free").get<double>() > process.at("limit").get<double>() / 4 ||
      !memory.at("devices").contains("cpu"))
    return std::nullopt;
  const json& cpu = memory.at("devices").at("cpu");
  return Finding{Severity::error,
                 "out_of_memory",
                 fmt::format("the job was last seen with {} left of {} limit of {}, so it may have "
                             "been killed for its memory. Tensors held {}: {}",
                             show_bytes(process.at("free")),
                             printable(process.at("limit_of").get<std::string>()),
                             show_bytes(process.at("limit")), show_bytes(cpu.at("bytes")),
                             holders_in_words(cpu.at("holders"), 3)),
                 "",
                 {{"device", "cpu"}, {"bytes", cpu.at("bytes")}, {"holders", cpu.at("holders")}}};
}

}  // namespace

void find_memory(const RunData& run, Findings& findings) {
  std::set<std::string> said;  // ranks mostly share a fault
  for (const auto& [rank, memory] : run.memory) {
    const auto add = [&, rank = rank](Finding finding) {
      if (!said.insert(finding.kind + finding.facts.at("device").get<std::string>().substr(0, 3))
               .second)
        return;
      if (run.statuses.size() > 1) finding.text = fmt::format("on rank {}, {}", rank, finding.text);
      finding.facts["rank"] = rank;
      findings.push_back(std::move(finding));
    };
    std::optional<Finding> failure = failed_allocation(run, memory);
    if (!failure && has_died(run, rank)) failure = killed_near_limit(memory);
    if (failure) add(std::move(*failure));
    for (const json& growth : memory.at("growth"))
      add({Severity::warning, "memory_growth", growth_in_words(growth), advice_on_growth(growth),
           growth});
  }
}

}  // namespace looptap::analysis
