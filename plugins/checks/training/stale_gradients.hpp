#pragma once

#include "checks/shared/anatomy_rule.hpp"

namespace looptap::checks {

struct StaleGradients : AnatomyRule {
  static void describe(Spec<StaleGradients>& spec) {
    spec.summary("Updates use gradients that earlier updates have used.");
    spec.rule("stale_gradients", Severity::warning)
        .needs("updates", "anatomy")
        .causes("diverged")
        .causes("not_learning")
        .causes("dead_units")
        .supersedes("gradient_size")
        .supersedes("loss_spike")
        .explanation(
            "A backward pass adds to the gradients that are there. Twice or more, a gradient was "
            "as an update had left it when the next pass began, and went into the next update of "
            "the same optimizer. Adding up several passes for one update is sound.")
        .wrong(R"(
loss.backward();
optimizer.step();)")
        .right(R"(
optimizer.zero_grad();
loss.backward();
optimizer.step();)");
  }

  void judge() override {
    std::map<std::int64_t, std::vector<Update>> by_optimizer;
    std::set<std::int64_t> optimizers;
    for (Update& each : updates()) {
      optimizers.insert(each.optimizer);
      std::erase_if(each.stale, [&](const std::string& name) { return is_ignored(name); });
      if (!each.stale.empty()) by_optimizer[each.optimizer].push_back(std::move(each));
    }
    std::set<std::string> said;
    for (const auto& [optimizer, stale] : by_optimizer) {
      const Update& first = stale.front();
      if (stale.size() < 2 || !said.insert(first.line).second) continue;
      const std::vector<std::string> modules = modules_of(first.stale);
      const bool is_all = (optimizers.size() <= run().models.size() &&
                           std::ssize(first.stale) >= first.used_gradients) ||
                          modules.empty();
      report({fmt::format("the gradients{} are not cleared between updates{}",
                          is_all ? "" : " of " + names_in_words(modules), at(first.line)),
              fmt::format("The update of step {} also used the gradients of the one before, since "
                          "backward() adds to what is there. Call {} after each update.",
                          with_commas(first.at_step),
                          optimizer < 0 ? "zero_() on each gradient"
                                        : "zero_grad() on their " + first.type)},
             {{"step", first.at_step}, {"line", first.line}, {"modules", modules}});
    }
  }
};

}  // namespace looptap::checks
