#include "infer/time_split.hpp"

#include <algorithm>
#include <utility>

namespace looptap::infer {
namespace {

bool runs_a_model(Share share) {
  return share == Share::forward || share == Share::eval || share == Share::inference;
}

}  // namespace

void TimeSplit::catch_up() {
  const Tick now = std::max(clock_.now(), last_);
  const Tick begin = std::exchange(last_, now);
  if (!is_in_program()) {
    totals_[top()] += now - begin;
  } else if (is_in_operator_) {
    charge_operator(now - begin);
  } else {
    charge_program(begin, now);
  }
}

void TimeSplit::return_to_program() {
  if (stage_ == Share::forward) return;
  const Tick now = clock_.begin_interval(last_);
  totals_[Share::looptap] += now - std::exchange(last_, now);
}

void TimeSplit::charge_program(Tick begin, Tick end) {
  if (end - begin < glue_) return charge_operator(end - begin);
  // Nothing in the middle of a forward pass can be data, so the system need not be asked.
  Tick blocked = stage_ != Share::forward ? clock_.blocked_in(begin, end) : 0;
  if (4 * blocked >= 3 * (end - begin))
    blocked = end - begin;  // falling asleep and waking count too
  undecided_.waiting += blocked;
  totals_[Share::other] += end - begin - blocked;
}

void TimeSplit::charge_operator(Tick ticks) {
  if (stage_ == Share::forward || (runs_a_model(stage_) && !operator_records_gradients_)) {
    totals_[stage_] += ticks;
  } else {
    (operator_ == Operator::builds ? undecided_.building : undecided_.computing) += ticks;
  }
}

void TimeSplit::decide(Share next) {
  const Undecided work = std::exchange(undecided_, {});
  const Share last = std::exchange(stage_, next);
  has_noted_own_code_ = false;
  const Share data = is_data_marked_ ? Share::other : Share::data;
  Share loading = data;
  Share building = Share::other;
  Share computing = Share::other;
  Share waiting = Share::other;
  if (next == Share::eval) {
    loading = building = computing = waiting = Share::eval;
  } else if (next == Share::optimizer && last == Share::backward) {
    building = computing = Share::optimizer;
  } else if (next == Share::backward) {
    building = computing = Share::forward;  // a second loss, from the graph of the first
  } else if (runs_a_model(next) && last != Share::forward && last != Share::inference) {
    // After inference, a loop may be waiting for what its action brings about, which is no data.
    building = waiting = data;
  }
  totals_[loading] += work.loading;
  totals_[building] += work.building;
  totals_[computing] += work.computing;
  totals_[waiting] += work.waiting;
}

void TimeSplit::push(Share share) {
  if (depth_ + 1 < deepest) scopes_[depth_ + 1] = share;
  std::atomic_signal_fence(std::memory_order_release);
  ++depth_;
  show();
}

void TimeSplit::show() {
  std::size_t depth = std::min(depth_, deepest - 1);
  while (scopes_[depth] == Share::looptap) --depth;  // our hooks are part of the phase around them
  const Share scope = scopes_[depth];
  const Share share = scope == program ? stage_ : scope;
  if (share == Share::eval || share == Share::inference) ++evaluated_;
  // Between two phases, only a forward pass is known to go on.
  const Share known = scope != program || share == Share::forward ? share : Share::other;
  std::atomic_ref(*shown_.load(std::memory_order_relaxed))
      .store((evaluated_ << 8) | static_cast<std::uint64_t>(known), std::memory_order_relaxed);
}

void TimeSplit::enter(Share share) {
  catch_up();
  if (is_in_program()) decide(share);
  push(share);
}

void TimeSplit::enter_aside(Share share) {
  if (share != top()) catch_up();
  push(share);
}

void TimeSplit::enter_program() {
  catch_up();
  push(program);
  return_to_program();
}

void TimeSplit::leave() {
  if (depth_ == 0) return;
  const bool changes_share = depth_ < deepest && scopes_[depth_ - 1] != top();
  if (changes_share) catch_up();
  if (changes_share && is_in_program()) decide(Share::optimizer);
  --depth_;
  show();
  if (!changes_share || !is_in_program() || is_in_operator_) return;
  operator_ = Operator::computes;
  operator_records_gradients_ = false;
  return_to_program();
}

void TimeSplit::begin_operator(Operator kind, bool records_gradients) {
  operator_ = kind;
  operator_records_gradients_ = records_gradients;
  catch_up();
  is_in_operator_ = true;
  // After a backward pass, a product without gradients is more likely part of the update.
  const bool starts_inference =
      kind == Operator::layer && !records_gradients && stage_ == Share::optimizer;
  if (starts_inference) decide(Share::inference);
}

void TimeSplit::end_operator(bool is_forward) {
  // An evaluation that records gradients by mistake is still an evaluation.
  if (is_forward && stage_ != Share::forward && stage_ != Share::eval) decide(Share::forward);
  operator_records_gradients_ = operator_records_gradients_ && !is_forward;
  catch_up();
  is_in_operator_ = false;
  show();
  return_to_program();
}

void TimeSplit::note_update() {
  catch_up();
  stage_ = Share::backward;  // so that the work since the last write is part of the update too
  decide(Share::optimizer);
  stage_ = Share::backward;
}

void TimeSplit::note_own_code() {
  has_noted_own_code_ = true;
  other_when_noted_ = totals_[Share::other];
}

Tick TimeSplit::take_own_code() {
  catch_up();
  if (!std::exchange(has_noted_own_code_, false)) return 0;
  return std::exchange(totals_[Share::other], other_when_noted_) - other_when_noted_;
}

void TimeSplit::begin_function() {
  catch_up();
  if (stage_ != Share::eval) decide(Share::forward);
  note_own_code();
}

void TimeSplit::end_function() { totals_[stage_] += take_own_code(); }

void TimeSplit::begin_batch() {
  catch_up();
  // A loader with workers has just waited for them.
  undecided_.loading += std::exchange(undecided_.waiting, 0);
  totals_[Share::other] += std::exchange(undecided_.computing, 0);
  note_own_code();
}

void TimeSplit::end_batch() {
  if (!has_noted_own_code_) return;
  const Tick own = take_own_code();
  const Undecided work = std::exchange(undecided_, {});
  undecided_.loading = own + work.loading + work.building + work.computing + work.waiting;
}

Shares<Tick> TimeSplit::take_before_step() {
  catch_up();
  decide(Share::forward);
  stage_ = Share::optimizer;  // a step that the loop marks may begin by fetching its batch
  return std::exchange(totals_, {});
}

Shares<Tick> TimeSplit::take_step() {
  catch_up();
  stage_ = Share::optimizer;
  decide(Share::optimizer);
  return std::exchange(totals_, {});
}

Share TimeSplit::current() const {
  if (!is_in_program()) return top();
  if (!is_in_operator_) return Share::other;
  if (stage_ == Share::forward || (runs_a_model(stage_) && !operator_records_gradients_))
    return stage_;
  if (stage_ == Share::backward) return Share::optimizer;
  return operator_ == Operator::builds && !is_data_marked_ ? Share::data : Share::other;
}

}  // namespace looptap::infer
