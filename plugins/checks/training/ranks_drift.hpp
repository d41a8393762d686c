#pragma once

#include "checks/shared/ranks_rule.hpp"

namespace looptap::checks {

struct RanksDrift : RanksRule {
  static void describe(Spec<RanksDrift>& spec) {
    spec.summary("The weights of data-parallel ranks differ.");
    spec.rule("ranks_drift", Severity::error)
        .needs("weights", "anatomy")
        .explanation(
            "Ranks train the same parameters at the same rate, each with a loss of its own. They "
            "began with equal weights, or get equal gradients, and yet their weights differ. If "
            "the weights are equal again at a later step, as under local SGD, that is sound; if "
            "they only come closer, it is a note. Each rank records its own samples, so the rule "
            "needs a run folder that the ranks share, and no collective.")
        .wrong(R"(
model = DistributedDataParallel(net)
loss = criterion(net(inputs), labels))")
        .right(R"(
model = DistributedDataParallel(net)
loss = criterion(model(inputs), labels))");
  }

 private:
  static bool are_equal(const Pair& pair) { return pair.first.digests == pair.other.digests; }

  static double distance_of(const Pair& pair) {
    double sum = 0;
    for (std::size_t i = 0; i < std::min(pair.first.values.size(), pair.other.values.size()); ++i)
      sum += std::pow(pair.first.values[i] - pair.other.values[i], 2);
    return std::sqrt(sum);
  }

  /// Two examined steps in a row are nearly as far apart, so only a reset brings them this close.
  static bool come_closer(const std::vector<Pair>& pairs) {
    double farthest = 0;
    return std::ranges::any_of(pairs, [&](const Pair& pair) {
      farthest = std::max(farthest, distance_of(pair));
      return distance_of(pair) < 0.6 * farthest;
    });
  }

  bool judge_pairs(const std::vector<Pair>& pairs) override {
    const auto apart = std::ranges::find_if_not(pairs, are_equal);
    if (apart == pairs.end() || std::any_of(apart, pairs.end(), are_equal)) return false;
    const std::int64_t first = apart->first.rank;
    const std::int64_t other = apart->other.rank;
    ByRank<Update> updates = by_rank<Update>("updates");
    if (updates[first].empty() || updates[other].empty() || !each_has_a_loss(first, other))
      return false;
    const Update& one = updates[first].front();
    const Update& two = updates[other].front();
    // Ranks that each try a rate are runs of their own, and so are those that share nothing.
    const bool began_apart = apart == pairs.begin();
    if (std::abs(one.rate - two.rate) > 0 ||
        (began_apart && (one.gradient_digest == 0 || one.gradient_digest != two.gradient_digest)))
      return false;

    std::vector<std::string> names;
    for (std::size_t i = 0; i < apart->first.names.size(); ++i) {
      if (apart->first.digests.at(i) != apart->other.digests.at(i))
        names.push_back(apart->first.names[i]);
    }
    const std::int64_t step = apart->first.at_step;
    std::ranges::sort(names);
    // A loop that averages its weights now and then lets all of them part in between.
    const bool may_yet_meet = !began_apart && names.size() == apart->first.names.size();
    const bool may_be_averaged = may_yet_meet && come_closer(pairs);
    const std::string when =
        began_apart ? "from the start"
        : std::prev(apart)->first.at_step == step - 1
            ? "after the update of step " + with_commas(step - 1)
            : fmt::format("since an update between steps {} and {}",
                          with_commas(std::prev(apart)->first.at_step), with_commas(step));
    report({.text = fmt::format("the weights of ranks {} and {} differ {}, in {}{}", first, other,
                                when, names_in_words(names), at(one.line)),
            .advice = began_apart ? "Their gradients are averaged, but they began with other "
                                    "weights. Broadcast rank 0's before the first step."
                      : may_be_averaged
                          ? "They come closer at times, as they do if the loop averages them."
                          : spelt("Average every gradient over the ranks before each update.",
                                  "Their gradients are not averaged. Call the model through its "
                                  "DistributedDataParallel wrapper, or all-reduce every gradient."),
            .severity = may_be_averaged ? Severity::note : Severity::error,
            .waits_for_end = may_yet_meet && pairs.back().first.at_step < step + 100},
           {{"step", std::max<std::int64_t>(step - 1, 0)},
            {"line", one.line},
            {"parameters", names},
            {"ranks", {first, other}}});
    return true;
  }

  /// The stages of a pipeline have none, but for the last.
  bool each_has_a_loss(std::int64_t first, std::int64_t other) const {
    ByRank<LossGraph> graphs = by_rank<LossGraph>("loss_graphs");
    const auto has_loss = [](const LossGraph& each) { return !std::isnan(each.value); };
    return std::ranges::any_of(graphs[first], has_loss) &&
           std::ranges::any_of(graphs[other], has_loss);
  }
};

}  // namespace looptap::checks
