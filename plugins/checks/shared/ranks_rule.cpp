#include "checks/shared/ranks_rule.hpp"

namespace looptap::checks {

void RanksRule::judge() {
  const ByRank<Weights> ranks = by_rank<Weights>("weights");
  if (!run().has_ranks) return;
  if (ranks.size() < 2) return not_seen("`anatomy` has the weights of fewer than two ranks");
  for (const auto& [rank, facts] : ranks) {
    if (rank == ranks.begin()->first) continue;
    // A resumed run's facts replace those of the steps that it makes again.
    std::map<std::int64_t, Pair> by_step;
    for (const Weights& each : ranks.begin()->second) by_step[each.at_step].first = each;
    for (const Weights& each : facts) by_step[each.at_step].other = each;
    std::vector<Pair> pairs;
    for (auto& [step, pair] : by_step) {
      if (!pair.first.names.empty() && pair.first.names == pair.other.names)
        pairs.push_back(std::move(pair));
    }
    if (!pairs.empty() && judge_pairs(pairs)) return;
  }
}

}  // namespace looptap::checks
