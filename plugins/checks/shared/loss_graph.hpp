// Ways through a loss's graph.
#pragma once

#include "checks/shared/anatomy_rule.hpp"

namespace looptap::checks {

/// Whether it gives its input's values in another shape or type, and in the same order.
bool only_reshapes(const GraphOperator& call);
bool is_mean_or_sum(const GraphOperator& call);
/// Whether it adds a number to one tensor, multiplies it by one, or the like.
bool only_rescales(const GraphOperator& call);

/// The operator that made an input, looking through those that `is_transparent`; or null.
const GraphOperator* maker_of(const LossGraph& graph, const GraphInput& input,
                              bool (*is_transparent)(const GraphOperator&) = only_reshapes);
std::vector<const GraphOperator*> users_of(const LossGraph& graph, const GraphOperator& call);
/// Whether it is a term of the loss: only sums, means and factors lie between the two.
bool is_term(const LossGraph& graph, const GraphOperator& call);

/// A cross-entropy that is a term of the loss, by a library's function or by hand.
struct Classification {
  const GraphOperator* call;
  std::int64_t classes;
  Values labels;
  double loss;  // the mean over the batch; NaN if that is not known
  bool is_by_hand;
};
std::vector<Classification> classifications_in(const LossGraph& graph);

}  // namespace looptap::checks
