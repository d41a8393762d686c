#pragma once

#include "checks/shared/anatomy_rule.hpp"

namespace looptap::checks {

struct LearningRate : AnatomyRule {
  static void describe(Spec<LearningRate>& spec) {
    spec.summary("The learning rate is too small to change the weights.");
    spec.rule("learning_rate", Severity::warning)
        .needs("updates", "anatomy")
        .causes("not_learning")
        .explanation(
            "An optimizer's rate is below 5e-7 and not rising, and its updates change the weights "
            "by less than 3e-7 of their size, which is about a float's precision. That has lasted "
            "for 50 steps, and for half of the run. So a warm-up and the end of a decay are sound.")
        .wrong(R"(
torch::optim::StepLR scheduler(optimizer, /*step_size=*/4, 0.1);  // meant for epochs
for (auto& batch : *loader) {
  train(batch);
  scheduler.step();
})")
        .right(R"(
torch::optim::StepLR scheduler(optimizer, /*step_size=*/4, 0.1);
for (auto& batch : *loader) train(batch);
scheduler.step();)");
  }

  void judge() override {
    std::map<std::int64_t, std::vector<Update>> by_optimizer;
    for (Update& each : updates()) {
      if (each.used_gradients > 0 && !std::isnan(each.change))
        by_optimizer[each.optimizer].push_back(std::move(each));
    }
    for (const auto& [optimizer, all] : by_optimizer) {
      const Update* since = nullptr;
      for (const Update& each : all) {
        const bool is_too_small = each.rate < 5e-7 && each.change < 3e-7;
        if (!is_too_small || (since != nullptr && each.rate > since->rate)) since = nullptr;
        if (is_too_small && since == nullptr) since = &each;
      }
      if (since == nullptr) continue;
      const Update& last = all.back();
      const std::int64_t lasted = last.at_step - since->at_step;
      if (lasted >= 50 && 2 * lasted >= last.at_step - all.front().at_step)
        return report_since(*since, all.front(), last);
    }
  }

 private:
  void report_since(const Update& since, const Update& first, const Update& last) const {
    const bool has_decayed = &since != &first;
    report(
        {fmt::format("the learning rate is too small to change the weights, {}{}",
                     has_decayed
                         ? fmt::format("from step {} at the latest", with_commas(since.at_step))
                         : "from the first step",
                     at(since.line)),
         has_decayed
             ? fmt::format(
                   "It fell from {:.2g} to {:.2g} by then, and was still no higher at step {}. A "
                   "scheduler that is meant for epochs may be stepped at each batch.",
                   first.rate, since.rate, with_commas(last.at_step))
         : since.rate == 0
             ? "It is 0. A warm-up may never be stepped: call the scheduler's step() after each "
               "update."
             : fmt::format("At {:.2g}, an update of this {} moves them by {:.1g} of their size. "
                           "Raise the rate.",
                           since.rate, since.type, since.change)},
        {{"step", since.at_step}, {"line", since.line}, {"rate", since.rate}});
  }
};

}  // namespace looptap::checks
