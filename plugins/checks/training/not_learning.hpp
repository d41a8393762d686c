#pragma once

#include "checks/shared/loss_graph.hpp"

namespace looptap::checks {

struct NotLearning : AnatomyRule {
  std::int64_t steps = 200;

  static void describe(Spec<NotLearning>& spec) {
    spec.summary("After hundreds of steps, a classifier's loss is still that of guessing.");
    spec.option("steps", &NotLearning::steps, "The fewest steps after which it is reported.")
        .min(30);
    spec.rule("not_learning", Severity::warning)
        .needs("loss_graphs", "anatomy")
        .explanation(
            "The loss is a cross-entropy, and is within 1% of the logarithm of the number of "
            "classes, or above it. It has not fallen from the middle third of the run to the last, "
            "and the learning rate is not warming up. Where another rule knows why, its finding "
            "tells of this one. A loop with a loss for each optimizer, as a GAN has, is left "
            "alone.")
        .wrong(R"(
auto inputs = images.index_select(0, torch::randperm(count));
auto loss = torch::cross_entropy_loss(model->forward(inputs), labels);)")
        .right(R"(
auto order = torch::randperm(count);
auto inputs = images.index_select(0, order);
auto loss = torch::cross_entropy_loss(model->forward(inputs), labels.index_select(0, order));)");
  }

  void judge() override {
    const RunSummary summary = run();
    std::map<std::int64_t, Model> models;
    for (LossGraph& graph : loss_graphs())
      models[summary.model_at(graph.at_step)].graphs.push_back(std::move(graph));
    if (models.empty()) return;
    read("losses", [&](const Fact& loss) {
      Model& model = models[loss["model"].integer()];
      const std::string name = loss["name"].text();
      model.has_several = model.has_several || name.starts_with("loss/");
      if (model.curve.empty())
        std::tie(model.metric, model.first_step) = std::pair(name, loss["step"].integer());
      if (name == model.metric) model.curve.push_back(loss["value"].number());
      model.last_step = std::max(model.last_step, loss["step"].integer());
    });
    for (const auto& [number, model] : models)
      judge_model(model,
                  models.size() > 1 ? model.last_step + 1 - model.first_step : summary.steps);
  }

 private:
  struct Model {
    std::vector<LossGraph> graphs;
    std::vector<double> curve;
    std::string metric;
    std::int64_t first_step = 0;
    std::int64_t last_step = 0;
    bool has_several = false;
  };

  void judge_model(const Model& model, std::int64_t its_steps) const {
    const std::optional<Level> level = latest_level(model.graphs, model.first_step);
    if (model.has_several || !level || !(level->loss >= 0.99 * level->guess)) return;
    if (its_steps < steps || model.curve.size() < 30)
      return not_seen("the run is too short to tell whether its classifier learns");
    if (is_falling(model.curve) || is_warming_up())
      return not_seen("the loss has only begun to fall");
    report({fmt::format("the loss {} the level of guessing: by step {} it is {:.3g}, and "
                        "ln({}) is {:.3g}{}",
                        has_learned(model.graphs) ? "has risen back to" : "has not fallen from",
                        with_commas(level->step), level->loss, level->classes, level->guess,
                        at(level->line)),
            "See that each label still belongs to its input, and try a learning rate that is ten "
            "times higher or lower."},
           {{"step", level->step}, {"line", level->line}, {"loss", level->loss}});
  }

  struct Level {
    std::int64_t step;
    std::string line;
    std::int64_t classes;
    double guess;
    double loss;
  };

  /// The mean of the batches that were examined in the last two thirds of the examined steps.
  static std::optional<Level> latest_level(const std::vector<LossGraph>& graphs,
                                           std::int64_t first_step) {
    std::optional<Level> level;
    int count = 0;
    for (const LossGraph& graph : graphs) {
      if (3 * (graph.at_step - first_step) < graphs.back().at_step - first_step) continue;
      const std::vector<Classification> found = classifications_in(graph);
      // With several tasks, one may be hard; and a discriminator has one loss for each answer.
      if (found.size() != 1 || found.front().classes < 2) return std::nullopt;
      const Classification& only = found.front();
      const double guess = std::log(static_cast<double>(only.classes));
      if (only.is_by_hand && only.loss > 1.25 * guess) return std::nullopt;  // it may be a sum
      const double sum = level ? level->loss * count : 0;
      level = {graph.at_step, only.call->line, only.classes, guess, (sum + only.loss) / ++count};
    }
    return level;
  }

  static bool has_learned(const std::vector<LossGraph>& graphs) {
    return std::ranges::any_of(graphs, [](const LossGraph& graph) {
      return std::ranges::any_of(classifications_in(graph), [](const Classification& each) {
        return each.loss < 0.7 * std::log(static_cast<double>(each.classes));
      });
    });
  }

  static bool is_falling(const std::vector<double>& curve) {
    const std::size_t third = curve.size() / 3;
    const auto moments = [&](std::size_t first) {
      double mean = 0;
      double variance = 0;
      const auto count = static_cast<double>(third);
      for (const double each : std::span(curve).subspan(first, third)) mean += each / count;
      for (const double each : std::span(curve).subspan(first, third))
        variance += std::pow(each - mean, 2) / count / count;
      return std::pair(mean, variance);
    };
    const auto [before, noise_before] = moments(third);
    const auto [after, noise_after] = moments(2 * third);
    return before - after > std::max(3 * std::sqrt(noise_before + noise_after), 0.005 * before);
  }

  bool is_warming_up() const {
    const std::vector<Update> all = of_first_rank<Update>("updates");
    return all.size() > 1 && all.back().optimizer == all.end()[-2].optimizer &&
           all.back().rate > all.end()[-2].rate;
  }
};

}  // namespace looptap::checks
