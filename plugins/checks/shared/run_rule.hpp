// The base of the built-in rules: the topics that several of them read, as structs.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <looptap/plugin/check.hpp>
#include <looptap/plugin/text.hpp>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <span>

#include "support/numbers/median.hpp"
#include "support/numbers/numbers.hpp"

namespace looptap::checks {

using nlohmann::json;

/// With fewer steps, a median says nothing.
inline constexpr std::size_t fewest_steps = 3;
/// The share of a step from which a wait is worth a finding.
inline constexpr double large_share = 0.2;

inline std::string show_seconds(double seconds) { return show_time(seconds * 1e9); }

/// The seconds that each share of the time took.
struct Shares {
  std::map<std::string, double> seconds;

  double total() const;
  double share(const std::string& name) const {
    return total() > 0 ? seconds.at(name) / total() : 0;
  }
};

/// The topic `run`.
struct RunSummary {
  std::int64_t steps;
  double mean_step;
  double typical_step;  // the median
  Shares shares;
  bool has_ranks;
  std::int64_t traced_steps;
  double usual_traced_step;
  bool has_data_spans;
  double device_busy_seconds;
  std::optional<double> device_busy;  // the share of its time; empty without an accelerator
  std::string which_traced;           // "steps 4 to 13"
  bool is_inference;
  std::map<std::int64_t, std::int64_t> models{};  // by the steps at which their turns begin

  std::int64_t model_at(std::int64_t step) const {
    return std::prev(models.upper_bound(std::max<std::int64_t>(step, 0)))->second;
  }
  const char* noun() const { return is_inference ? "call" : "step"; }
  bool is_device_bound() const { return device_busy >= 1 - large_share; }
  /// A job's first seconds say little about its speed.
  bool is_young() const { return mean_step * static_cast<double>(steps) < 30; }
  /// "the job", or "rank 3".
  std::string who(const json& rank) const { return has_ranks ? "rank " + rank.dump() : "the job"; }
  /// "", or "on rank 3, ".
  std::string where(const json& rank) const { return has_ranks ? "on " + who(rank) + ", " : ""; }
};

/// A fact of the topic `steps`.
struct Stretch {
  std::int64_t first_step;
  std::int64_t steps;
  double seconds;
  double between_seconds;
  std::int64_t slowest_step;
  double slowest_seconds;
  bool begins_attempt;
  Shares shares;
  double waiting_for_core;  // a share of its time

  double mean_step() const { return seconds / static_cast<double>(steps); }
};

/// A fact of the topic `traced_steps`, in seconds.
struct TracedStep {
  static constexpr std::array phases{"data",      "forward",   "loss", "backward",
                                     "optimizer", "callbacks", "other"};

  std::int64_t step;
  double seconds;
  double rollout;
  double communication;
  std::array<double, phases.size()> by_phase;
  const std::string* heaviest_span;  // "" if it has none
  std::int64_t training_spans;
};

/// The seconds that each share of the time took, as a fact has them.
Shares shares_in(const Fact& fact);

class RunRule : public Rule {
 protected:
  std::vector<json> facts(const char* topic) const;
  RunSummary run() const;
  std::vector<Stretch> stretches() const;
  /// By rank, without the warm-up steps, whose numbers go to `warmup`.
  std::map<std::int64_t, std::vector<TracedStep>> traced_steps(
      std::set<std::int64_t>* warmup = nullptr);
  bool was_on(const char* plugin) const;

  void report(const Finding& finding, const json& evidence = json::object()) const;

 private:
  std::set<std::string> span_names_;
};

}  // namespace looptap::checks
