// The kinds of finding, each in a file of its own, and the measures that they share.
#pragma once

#include "analysis/findings/findings.hpp"
#include "analysis/findings/words.hpp"

namespace looptap::analysis {

using Findings = std::vector<Finding>;

// Each appends what it finds. docs/findings.md gives their thresholds to users.
void find_crash(const RunData& run, Findings& findings);
void find_hang(const RunData& run, Findings& findings);
void find_memory(const RunData& run, Findings& findings);
void find_training_faults(const RunData& run, Findings& findings);
void find_cpu_contention(const RunData& run, Findings& findings);
void find_slow_steps(const RunData& run, Findings& findings);
void find_data_wait(const RunData& run, Findings& findings);
void find_own_code(const RunData& run, Findings& findings);
/// After find_own_code.
void find_hotspots(const RunData& run, Findings& findings);
void find_device_use(const RunData& run, Findings& findings);
void find_straggler(const RunData& run, Findings& findings);
void find_slowdown(const RunData& run, Findings& findings);
void find_gaps(const RunData& run, Findings& findings);
/// After all the others.
void find_short_run(const RunData& run, Findings& findings);

inline bool has_kind(const Findings& findings, std::string_view kind) {
  return std::ranges::count(findings, kind, &Finding::kind) > 0;
}

/// The share of a step from which a wait is worth a finding.
inline constexpr double large_share = 0.2;
/// With fewer steps, a median says nothing.
inline constexpr std::size_t fewest_steps = 3;

/// For a run that has a status.
bool has_black_box(const RunData& run);
/// The keys that a crash and a hang share. `moment` has the step.
nlohmann::json facts_of_place(const nlohmann::json& moment, const nlohmann::json& place);

/// The mean time of its steps, in nanoseconds.
double stretch_mean(const Stretch& stretch);
double median_stretch(std::span<const Stretch> stretches, double (*measure)(const Stretch&));

}  // namespace looptap::analysis
