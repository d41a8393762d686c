// What each update was given and what it did, from samples of the weights and their gradients.
#include <ranges>
#include <set>

#include "debug/anatomy/examination.hpp"

namespace looptap::anatomy {
namespace {

bool is_known(const Sample* sample) { return sample != nullptr && !sample->values.empty(); }
bool is_nonzero(const Sample* sample) { return is_known(sample) && !sample->is_zero(); }
bool are_equal(const Sample* one, const Sample* other) {
  return is_known(one) && is_known(other) && one->digest() == other->digest();
}

struct LeafState {
  const Sample* value = nullptr;
  const Sample* gradient = nullptr;
  bool was_given = false;             // a gradient, by a pass since its last update
  bool has_had_pass = false;          // likewise
  std::set<std::int64_t> used_by{};   // the optimizers that have used the gradient that it holds
  std::int64_t clearings_before = 0;  // as its gradient was last seen
};

class UpdateReader {
 public:
  explicit UpdateReader(Examination& examination) : examination_(examination) {}

  std::vector<Update> read() && {
    for (const Call& call : examination_.tape.calls) {
      if (call.kind != LOOPTAP_CALL_UPDATE) continue;
      for (const Operand& each : call.inputs) stepped_.insert(each.leaf);
    }
    for (const Call& call : examination_.tape.calls) {
      if (call.kind == LOOPTAP_CALL_ZERO_GRAD || call.kind == LOOPTAP_CALL_GRADIENT_READ)
        ++clearings_;
      if (call.kind == LOOPTAP_CALL_PASS && call.name == "backward") begin_pass(call);
      if (call.kind == LOOPTAP_CALL_PASS_END && call.name == "backward") end_pass(call);
      if (call.kind == LOOPTAP_CALL_UPDATE) update(call);
      if (call.is_in_place && !call.inputs.empty() && call.inputs.front().source == Source::weights)
        last_write_ = &call;
    }
    return std::move(updates_);
  }

 private:
  void begin_pass(const Call& pass) {
    Update hand{.at_step = last_pass_ != nullptr ? last_pass_->step : 0,
                .type = "",
                .line = "",
                .stale = {},
                .strays = {}};
    for (const Operand& each : pass.inputs) {
      LeafState& state = states_[each.leaf];
      // Beside an optimizer, a change by hand is a perturbation or the like.
      const bool is_by_hand = !stepped_.contains(each.leaf);
      if (is_by_hand && is_known(each.sample) && is_known(state.value) &&
          !are_equal(each.sample, state.value) && state.was_given)
        count_use(*each.leaf, state, hand);
      // An update by hand may have clipped it since it was sampled.
      const bool is_kept = each.gradient == nullptr
                               ? each.holds_gradient && state.clearings_before == clearings_
                               : is_nonzero(each.gradient) &&
                                     (is_by_hand || are_equal(each.gradient, state.gradient));
      if (!is_kept) state.used_by.clear();
      if (each.sample != nullptr) state.value = each.sample;
    }
    if (hand.parameters > 0) {
      hand.has_changed = true;
      hand.used_gradients = hand.given_gradients;
      hand.line = examination_.line_of(last_write_ != nullptr ? *last_write_ : *last_pass_);
      updates_.push_back(std::move(hand));
    }
    last_pass_ = &pass;
  }

  void end_pass(const Call& pass) {
    for (const Operand& each : pass.inputs) {
      LeafState& state = states_[each.leaf];
      state.gradient = each.gradient;
      state.has_had_pass = true;
      state.was_given = state.was_given || is_nonzero(each.gradient);
      state.clearings_before = clearings_;
    }
  }

  static void count_use(const Leaf& leaf, LeafState& state, Update& update) {
    ++update.parameters;
    if (state.was_given) ++update.given_gradients;
    if (!state.used_by.insert(update.optimizer).second && state.has_had_pass && leaf.is_weight)
      update.stale.push_back(leaf.name);
    state.was_given = state.has_had_pass = false;
  }

  void update(const Call& call) {
    if (call.inputs.empty()) return;
    Update fact{.at_step = call.step,
                .optimizer = call.inputs.front().leaf->optimizer,
                .type = std::string(call.name),
                .line = examination_.line_of(call),
                .rate = call.number("rate", NAN),
                .stale = {},
                .strays = {}};
    double change = 0;
    double size = 0;
    for (const Operand& each : call.inputs) {
      LeafState& state = states_[each.leaf];
      // A sparse gradient has no sample.
      const bool is_used =
          is_nonzero(each.gradient) || (each.holds_gradient && !is_known(each.gradient));
      if (!is_used) state.used_by.clear();
      if (!each.holds_gradient && !state.has_had_pass && each.leaf->name.starts_with("optimizer"))
        fact.strays.push_back(each.leaf->name);
      if (is_used && is_known(each.sample) && is_known(state.value)) {
        for (std::size_t i = 0; i < each.sample->values.size(); ++i) {
          change += std::pow(each.sample->values[i] - state.value->values[i], 2);
          size += std::pow(state.value->values[i], 2);
        }
      }
      fact.has_changed = fact.has_changed || (is_known(state.value) && is_known(each.sample) &&
                                              !are_equal(each.sample, state.value));
      count_use(*each.leaf, state, fact);
      if (is_used) ++fact.used_gradients;
      if (is_known(each.gradient)) fact.gradient_digest ^= each.gradient->digest();
      state.value = each.sample;
      state.gradient = each.gradient;
      state.clearings_before = clearings_;
    }
    if (size > 0) fact.change = std::sqrt(change / size);
    updates_.push_back(std::move(fact));
  }

  Examination& examination_;
  std::unordered_set<const Leaf*> stepped_;
  std::unordered_map<const Leaf*, LeafState> states_;
  std::int64_t clearings_ = 0;  // calls that may have cleared a gradient
  const Call* last_pass_ = nullptr;
  const Call* last_write_ = nullptr;  // to a weight
  std::vector<Update> updates_;
};

}  // namespace

std::vector<Update> updates_of(Examination& examination) {
  return UpdateReader(examination).read();
}

std::vector<Weights> weights_of(const Examination& examination) {
  constexpr std::size_t most_values = 128;
  std::vector<Weights> facts;
  for (const Call& pass : examination.tape.calls) {
    if (pass.kind != LOOPTAP_CALL_PASS || (!facts.empty() && facts.back().at_step == pass.step))
      continue;
    Weights& fact = facts.emplace_back();
    fact.at_step = pass.step;
    std::vector<double> all;
    // A pass reaches the last layers first.
    for (const Operand& each : pass.inputs | std::views::reverse) {
      if (each.leaf->name.empty() || !is_known(each.sample)) continue;
      fact.names.push_back(each.leaf->name);
      fact.digests.push_back(each.sample->digest());
      std::ranges::copy_if(each.sample->values, std::back_inserter(all),
                           [](double it) { return std::isfinite(it); });
    }
    for (std::size_t i = 0; i < all.size(); i += (all.size() / most_values) + 1)
      fact.values.push_back(all[i]);
  }
  return facts;
}

}  // namespace looptap::anatomy
