// The order in which a loop makes, changes, uses and clears its gradients.
#include "debug/anatomy/examination.hpp"
#include "debug/anatomy/operators.hpp"

namespace looptap::anatomy {
namespace {

bool is_inside(Examination& examination, const Call& call, std::string_view function) {
  return std::ranges::any_of(examination.frames_of(call), [&](const looptap_frame& frame) {
    return has_part(frame.function, function);
  });
}

bool writes_gradient(const Call& call) {
  return call.is_in_place && !call.inputs.empty() && call.inputs.front().is_gradient;
}

/// Whether the factor that a gradient is multiplied by was computed from a norm.
bool comes_from_norm(const Operand& factor, int depth = 8) {
  const Call* writer = factor.writer;
  return writer != nullptr && depth > 0 && elements_of(factor.shape) == 1 &&
         (has_part(writer->name, "norm") || writer->name == "sqrt" ||
          std::ranges::any_of(writer->inputs, [&](const Operand& each) {
            return comes_from_norm(each, depth - 1);
          }));
}

/// Empty for a call that has nothing to do with gradients.
std::string_view word_for(Examination& examination, const Call& call) {
  if (call.kind == LOOPTAP_CALL_PASS) return call.name == "backward" ? "backward" : "";
  if (call.kind == LOOPTAP_CALL_ZERO_GRAD) return "zero_grad";
  if (call.kind == LOOPTAP_CALL_UPDATE) return "update";
  const bool writes = writes_gradient(call);
  if (call.kind != LOOPTAP_CALL_GRADIENT_READ && !writes) return "";
  // With no gradients to work on, these two call no operator.
  if (is_inside(examination, call, "clip_grad")) return "clip";
  if (is_inside(examination, call, "unscale_")) return "unscale";
  if (!writes) return "read";
  if (call.name.ends_with("zero_")) return "zero_grad";
  const bool scales = call.name.ends_with("mul_") || call.name.ends_with("div_");
  return has_part(call.name, "clamp") || has_part(call.name, "clip") ||
                 (scales && comes_from_norm(call.inputs.back()))
             ? "clip"
             : "write";
}

/// Follows the weights through the passes of one update, which L-BFGS moves between them.
class WeightsWatch {
 public:
  bool have_moved(const Call& pass) {
    for (const Operand& each : pass.inputs) {
      if (each.sample == nullptr || !each.leaf->is_weight) continue;
      const std::int64_t digest = each.sample->digest();
      have_moved_ = have_moved_ || digests_.try_emplace(each.leaf, digest).first->second != digest;
    }
    return have_moved_;
  }

 private:
  std::unordered_map<const Leaf*, std::int64_t> digests_;
  bool have_moved_ = false;
};

double hidden_share_of(const Tape& tape) {
  std::unordered_set<const Leaf*> trained;
  std::unordered_set<const Leaf*> used;
  for (const Call& call : tape.calls) {
    for (const Operand& input : call.inputs) {
      if (input.leaf == nullptr || !input.leaf->is_weight) continue;
      if (call.kind == LOOPTAP_CALL_PASS) trained.insert(input.leaf);
      if (call.is_operator() && call.has_graph()) used.insert(input.leaf);
    }
  }
  const auto hidden = std::ranges::count_if(trained, [&](auto* it) { return !used.contains(it); });
  return static_cast<double>(hidden) / std::max(static_cast<double>(trained.size()), 1.0);
}

}  // namespace

CallSequence call_order_of(Examination& examination) {
  CallSequence order{
      examination.first_step(), 0, {}, hidden_share_of(examination.tape), examination.language};
  WeightsWatch weights;
  for (const Call& call : examination.tape.calls) {
    // Python multiplies a norm's reciprocal by the limit, and C++ fills a tensor with the limit.
    if (!order.calls.empty() && order.calls.back().call == "clip" &&
        is_one_of(call.name, {"mul", "fill_"}) && std::isnan(order.calls.back().limit) &&
        is_inside(examination, call, "clip_grad"))
      order.calls.back().limit = std::min(call.number("other", call.number("value", NAN)), 1e300);
    const std::string_view word = word_for(examination, call);
    if (word.empty()) continue;
    OrderedCall made{std::string(word), examination.line_of(call), call.step, call.site()};
    if (word == "backward") made.has_new_weights = weights.have_moved(call);
    if (word == "update") weights = {};
    const auto repeats = [&](const OrderedCall& it) {
      return it.call == made.call && it.line == made.line && it.at_step == made.at_step;
    };
    // A loop over the parameters reads and writes each in turn.
    const bool is_for_each = word != "update" && word != "backward";
    const auto since = std::find_if(order.calls.rbegin(), order.calls.rend(), [&](auto& it) {
      return !is_for_each || it.call == "update" || it.call == "backward";
    });
    const bool is_next_pass =
        word == "backward" && !order.calls.empty() && repeats(order.calls.back());
    if (!is_next_pass && std::none_of(order.calls.rbegin(), since, repeats))
      order.calls.push_back(std::move(made));
  }
  return order;
}

}  // namespace looptap::anatomy
