// Scans each gradient as its node makes it. So the pass need not be run again to find the node, and
// its graph is freed as usual.
#include <c10/util/ScopeExit.h>

#include <cmath>

#include "torch/origins/risk.hpp"
#include "torch/origins/state.hpp"
#include "torch/tensors/graph.hpp"
#include "torch/tensors/reductions.hpp"
#include "torch/tensors/shards.hpp"

namespace looptap::origins {
namespace {

/// A gradient, and all that is needed to judge it after its graph is gone.
struct Gradient {
  NodeId from = 0;
  std::string node;
  Provenance::Key to;
  std::optional<WeakTensor> leaf{};
  bool is_half = false;
  bool has_hooks = false;
  Place place{};
};

Gradient describe(Node& node, const torch::autograd::Edge& edge, const at::Tensor& values) {
  Gradient gradient{id_of(node), node.name(), {id_of(*edge.function), 0}};
  if (const at::Tensor* leaf = leaf_of(edge.function.get())) gradient.leaf.emplace("", *leaf);
  const State& all = state();
  gradient.place = all.places.find(gradient.from);
  if (gradient.place.site == nullptr && interpose::light_steps.first_batch >= 0)
    gradient.place = all.usual_places.find(node, node.sequence_nr() - alerts.first_node);
  gradient.is_half = values.scalar_type() == at::kHalf;
  gradient.has_hooks = !node.tensor_pre_hooks().empty();
  return gradient;
}

OriginPointer origin_in_node(const Gradient& gradient, const Counts& counts) {
  const State& all = state();
  auto origin = std::make_shared<Origin>(Origin{.kind = LOOPTAP_ORIGIN_GRADIENT,
                                                .place = gradient.place,
                                                .batch = all.batch,
                                                .counts = counts,
                                                .node = gradient.node,
                                                .is_half = gradient.is_half});
  origin->is_inexact = gradient.place.site == nullptr && interpose::is_light();
  if (!gradient.has_hooks) origin->inputs.push_back({{}, NAN, NAN});
  const Provenance::Entry* forward = all.results.find({gradient.from, 0});
  if (forward != nullptr && !forward->origin->is_mask) origin->earlier = forward->origin;
  return origin;
}

void arrive(const Gradient& gradient, const Counts& counts, const OriginPointer& origin) {
  State& all = state();
  all.has_bad_gradients = true;
  if (!gradient.leaf) {
    if (all.gradients.find(gradient.to) == nullptr)
      all.gradients.set(gradient.to, {counts, origin});
    return;
  }
  // The gradient of an input may well go unused.
  const auto watched =
      std::ranges::find(all.parameters, gradient.leaf->address(), &WeakTensor::address);
  const bool is_input = watched == all.parameters.end() && !all.parameters.empty() && !has_shards();
  if (all.spoilt_gradient.origin || is_input) return;
  all.spoilt_gradient = {origin, counts,
                         watched != all.parameters.end()
                             ? "the gradient of the parameter " + watched->name()
                             : "the gradient of a parameter"};
}

void judge_gradient(const Gradient& gradient, const Counts& counts) {
  if (!any(counts)) return;
  arrive(gradient, counts, state().gradients.origin_for(counts, {{gradient.from, 0}}, [&] {
    return origin_in_node(gradient, counts);
  }));
}

void defer_gradient(Gradient gradient, const at::Tensor& values) {
  const OwnOperators own;
  state().deferred.push_back({screen({values}), [gradient = std::move(gradient)](auto counts) {
                                judge_gradient(gradient, counts.front());
                              }});
}

/// Whether one of the last few operators multiplied it by a number.
bool is_scaled(const at::Tensor& loss) {
  const Node* node = loss.grad_fn().get();
  for (int depth = 0; depth < 3 && node != nullptr && node->num_outputs() > 0; ++depth) {
    const auto inputs = std::ranges::count_if(node->next_edges(), &torch::autograd::Edge::is_valid);
    if (inputs != 1) return false;
    if (std::string_view(typeid(*node).name()).find("MulBackward") != std::string_view::npos)
      return true;
    node =
        std::ranges::find_if(node->next_edges(), &torch::autograd::Edge::is_valid)->function.get();
  }
  return false;
}

void begin_pass() {
  State& all = state();
  const std::scoped_lock lock(all.mutex);
  if (all.running_passes++ > 0) return;
  all.gradients.clear();
  all.has_bad_gradients = false;
  all.spoilt_gradient = {};
}

void end_pass(at::TensorList losses) noexcept {
  State& all = state();
  const std::scoped_lock lock(all.mutex);
  --all.running_passes;
  Pass& pass = latest_pass();
  pass = {.gradient = all.spoilt_gradient};
  for (const at::Tensor& loss : losses) {
    if (!loss.defined() || !loss.grad_fn()) continue;
    pass.losses.emplace_back(id_of(*loss.grad_fn()), loss.output_nr());
    if (pass.gradient.origin || !loss.is_cpu()) pass.is_scaled = pass.is_scaled || is_scaled(loss);
  }
  all.results.mark_handled(pass.losses);
  // Beside a loss that was used, any other tensor of the graph was most likely only for a metric.
  std::erase_if(all.recent, [](const OriginPointer& each) {
    return each->place.node != 0 && !each->has_reached_scalar;
  });
}

}  // namespace

void see_gradients(const std::vector<torch::autograd::Edge>& edges, at::TensorList gradients) {
  const Wanted want = wanted();
  if (!want) return;
  // LibTorch also checks the gradients that a pass begins with, which no node has made.
  const auto node = torch::autograd::get_current_node();
  if (!node || &node->next_edges() != &edges || edges.empty()) return;
  const bool is_sound_on_cpu = !state().has_bad_gradients.load(std::memory_order_relaxed) &&
                               !state().has_bad_results.load(std::memory_order_relaxed) &&
                               is_harmless(*node) && node->tensor_pre_hooks().empty();
  for (std::size_t i = 0; i < std::min(edges.size(), gradients.size()); ++i) {
    const Wanted::Scan scan =
        edges[i].is_valid() ? want.scan_of(gradients[i]) : Wanted::Scan::never;
    const Counts counts =
        scan == Wanted::Scan::now && !is_sound_on_cpu ? want.count(gradients[i]) : Counts();
    if (scan != Wanted::Scan::later && !any(counts)) continue;
    const Busy busy;
    const std::scoped_lock lock(state().mutex);
    without_failing([&] {
      const Gradient gradient = describe(*node, edges[i], gradients[i]);
      scan == Wanted::Scan::later ? defer_gradient(gradient, gradients[i])
                                  : judge_gradient(gradient, counts);
    });
  }
}

void follow_pass(const interpose::BackwardPass& pass, interpose::Call real) {
  // Gradients that are differentiated in turn are traced as the results that they are.
  if (pass.is_differentiated || !wanted()) return real();
  begin_pass();
  {
    const auto ends = c10::make_scope_exit([&] { end_pass(pass.roots); });
    real();
  }
  tell_hooks_of_pass();
}

static void review_light_pass() {
  std::unique_lock lock(state().mutex);
  const Pass& pass = latest_pass();
  const bool has_fault = pass.gradient.origin || state().results.has_any(pass.losses);
  lock.unlock();
  if (has_fault) interpose::turn_full();
  tell_hooks_of_pass();
}

void end_alerted_pass(at::TensorList roots) {
  {
    const std::scoped_lock lock(state().mutex);
    ++state().running_passes;
    end_pass(roots);
  }
  review_light_pass();
}

void follow_light_pass(const interpose::BackwardPass& pass, interpose::Call real) {
  if (pass.is_differentiated) return real();
  if (!alerts.has_tripped.load(std::memory_order_relaxed)) {
    real();
    if (alerts.has_tripped.load(std::memory_order_relaxed)) end_alerted_pass(pass.roots);
    return;
  }
  begin_pass();
  {
    const auto ends = c10::make_scope_exit([&] { end_pass(pass.roots); });
    real();
  }
  review_light_pass();
}

}  // namespace looptap::origins
