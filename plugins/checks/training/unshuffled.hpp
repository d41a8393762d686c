#pragma once

#include "checks/shared/loss_graph.hpp"

namespace looptap::checks {

struct Unshuffled : AnatomyRule {
  static void describe(Spec<Unshuffled>& spec) {
    spec.summary("Batch after batch holds one class, or the same inputs.");
    spec.rule("unshuffled", Severity::warning)
        .needs("loss_graphs", "anatomy")
        .causes("not_learning")
        .supersedes("loss_spike")
        .supersedes("diverged")
        .explanation(
            "Two thirds of the batches that were examined hold one class each, neighbours hold "
            "the same one, and later batches another. Inputs that never change are a note, since "
            "full-batch training has them on purpose.")
        .wrong(R"(
auto loader = torch::data::make_data_loader<torch::data::samplers::SequentialSampler>(by_class, 64);)")
        .right(R"(
auto loader = torch::data::make_data_loader<torch::data::samplers::RandomSampler>(by_class, 64);)");
  }

  void judge() override {
    if (find_same_batch()) return;
    const std::vector<LossGraph> graphs = loss_graphs();
    std::map<std::string, std::vector<Batch>> by_line;
    for (const LossGraph& graph : graphs) {
      // The labels along one sequence come in long runs.
      for (const Classification& each : classifications_in(graph)) {
        if (each.labels.count >= 8 && !is_one_sequence(graph, each))
          by_line[each.call->line + std::to_string(each.call->site)].push_back(
              {graph.at_step, each.labels, each.call->line});
      }
    }
    for (const auto& [site, batches] : by_line) {
      if (find_sorted(batches)) return;
    }
  }

 private:
  struct Batch {
    std::int64_t step;
    Values labels;
    std::string line;

    bool is_pure() const { return labels.commonest_share == 1; }
  };

  static bool is_one_sequence(const LossGraph& graph, const Classification& found) {
    return std::ranges::any_of(graph.operators, [&](const GraphOperator& each) {
      return each.is_layer && each.shape.size() > 2 && each.shape.back() == found.classes;
    });
  }

  bool find_sorted(const std::vector<Batch>& batches) const {
    if (3 * std::ranges::count_if(batches, &Batch::is_pure) < 2 * std::ssize(batches)) return false;
    int neighbours = 0;
    int alike = 0;
    const Batch* first = nullptr;
    const Batch* other = nullptr;
    for (std::size_t i = 0; i < batches.size(); ++i) {
      const Batch& batch = batches[i];
      if (!batch.is_pure()) continue;
      if (first == nullptr) first = &batch;
      if (other == nullptr && batch.labels.commonest != first->labels.commonest) other = &batch;
      if (i == 0 || batch.step > batches[i - 1].step + 1 || !batches[i - 1].is_pure()) continue;
      ++neighbours;
      if (batch.labels.commonest == batches[i - 1].labels.commonest) ++alike;
    }
    // A discriminator's batches of real and of made samples take turns.
    if (other == nullptr || alike < 3 || 3 * alike < 2 * neighbours) return false;
    report(
        {.text = fmt::format("batch after batch holds one class: only {:g} at step {}, and only "
                             "{:g} at step {}{}",
                             first->labels.commonest, with_commas(first->step),
                             other->labels.commonest, with_commas(other->step), at(first->line)),
         .advice = "The model forgets each class as it learns the next. Shuffle the data, with " +
                   spelt("a RandomSampler or torch::randperm.", "shuffle=True or torch.randperm."),
         .variety = "sorted"},
        {{"step", first->step}, {"line", first->line}});
    return true;
  }

  bool find_same_batch() const {
    std::map<std::int64_t, std::set<std::int64_t>> digests;  // by the layers' weights
    const std::vector<ForwardPasses> passes = of_first_rank<ForwardPasses>("forward_passes");
    const LayerInput* first = nullptr;
    std::int64_t last_step = 0;
    for (const ForwardPasses& each : passes) {
      if (each.use != "trained" && each.use != "feeds_training") continue;
      for (const LayerInput& input : each.inputs) {
        if (input.values.deviation == 0) return false;
        digests[input.parameter].insert(input.values.digest);
        if (first == nullptr) first = &input;
        last_step = each.at_step;
      }
    }
    if (last_step < 16 ||
        std::ranges::any_of(digests, [](auto& it) { return it.second.size() > 1; }))
      return false;
    report(
        {.text = fmt::format("the inputs never change: each step that was examined, up to step "
                             "{}, had the same batch of {}{}",
                             with_commas(last_step), shape_in_words(first->shape), at(first->line)),
         .advice = "Unless that is all the data, fetch a new batch in each step.",
         .severity = Severity::note,
         .variety = "same_batch"},
        {{"step", 0}, {"line", first->line}});
    return true;
  }
};

}  // namespace looptap::checks
