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
  Tick begin = std::exchange(last_, now);
  if (!is_light_ && take_hook_time_ != nullptr) begin = without_hooks(begin, now);
  if (top() == Share::forward) {
    book(Share::forward, Share::forward, now - begin);
  } else if (top() == Share::optimizer && is_beside_update_) {
    book(stage_, Share::optimizer, now - begin);
  } else if (!is_in_program()) {
    totals_[top()] += now - begin;
  } else if (is_light_ && now - begin <= longest_usual_[stage_]) {
    undivided_[stage_] += now - begin;
  } else if (const Division& division = divisions_[static_cast<std::size_t>(stage_)];
             is_light_ && runs_a_model(stage_) && !has_noted_own_code_ &&
             now - begin <= division.longest_known()) {
    division.of_long.divide(now - begin, stage_, totals_);
  } else if (is_in_operator_) {
    charge_operator(now - begin);
  } else {
    charge_program(begin, now);
  }
}

Tick TimeSplit::without_hooks(Tick begin, Tick now) {
  const Tick taken = take_hook_time_(now);
  if (is_aside()) return begin;  // a hook may call the program's callback
  hook_time_ = std::min(hook_time_, 4 * glue_) + taken;
  const Tick own = std::min(hook_time_, now - begin);
  hook_time_ -= own;
  in_hooks_ += own;
  totals_[Share::looptap] += own;
  return begin + own;
}

void TimeSplit::return_to_program() {
  if (stage_ == Share::forward) return;
  const Tick now = clock_.begin_interval(last_);
  if (now == last_) return;
  if (take_hook_time_ != nullptr) take_hook_time_(now);
  totals_[Share::looptap] += now - std::exchange(last_, now);
}

void TimeSplit::book(Share stage, Share share, Tick ticks) {
  totals_[share] += ticks;
  if (!is_light_) booked_[static_cast<std::size_t>(stage)][share] += ticks;
}

void TimeSplit::charge_program(Tick begin, Tick end) {
  if (end - begin < glue_) return charge_operator(end - begin);
  // Nothing in the middle of a forward pass can be data, so the system need not be asked.
  Tick blocked = stage_ != Share::forward ? clock_.blocked_in(begin, end) : 0;
  if (4 * blocked >= 3 * (end - begin))
    blocked = end - begin;  // falling asleep and waking count too
  undecided_.waiting += blocked;
  if (blocked > 0) edges_after_wait_ = 1000;
  book(stage_, Share::other, end - begin - blocked);
}

void TimeSplit::charge_operator(Tick ticks) {
  if (stage_ == Share::forward || (runs_a_model(stage_) && !operator_records_gradients_)) {
    book(stage_, stage_, ticks);
  } else {
    (operator_ == Operator::builds ? undecided_.building : undecided_.computing) += ticks;
  }
}

void TimeSplit::decide(Share next) {
  const Share last = std::exchange(stage_, next);
  has_noted_own_code_ = false;
  const Undecided work = std::exchange(undecided_, {});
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
  book(last, building, work.building);
  book(last, computing, work.computing);
  book(last, waiting, work.waiting);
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
  show_as(known);
}

void TimeSplit::enter(Share share) {
  catch_up();
  if (is_in_program()) decide(share);
  is_beside_update_ = false;
  push(share);
}

void TimeSplit::enter_aside(Share share) {
  if (share != top()) catch_up();
  if (share == Share::optimizer) is_beside_update_ = is_in_program();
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
  undivided_when_noted_ = undivided_[stage_];
}

Tick TimeSplit::take_own_code() {
  catch_up();
  if (!std::exchange(has_noted_own_code_, false)) return 0;
  const Tick own = std::exchange(totals_[Share::other], other_when_noted_) - other_when_noted_;
  Tick& booked = booked_[static_cast<std::size_t>(stage_)][Share::other];
  booked -= std::min(booked, own);
  const Tick undivided = undivided_[stage_] - std::min(undivided_[stage_], undivided_when_noted_);
  undivided_[stage_] -= undivided;
  return own + undivided;
}

void TimeSplit::begin_function() {
  catch_up();
  if (stage_ != Share::eval) decide(Share::forward);
  note_own_code();
}

void TimeSplit::end_function() { book(stage_, stage_, take_own_code()); }

void TimeSplit::begin_batch() {
  catch_up();
  // A loader with workers has just waited for them.
  const Share loading = stage_ == Share::eval ? Share::eval
                        : is_data_marked_     ? Share::other
                                              : Share::data;
  if (!is_light_) booked_[static_cast<std::size_t>(stage_)][loading] += undecided_.waiting;
  undecided_.loading += std::exchange(undecided_.waiting, 0);
  book(stage_, Share::other, std::exchange(undecided_.computing, 0));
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
  divide(std::exchange(undivided_, {}), totals_);
  return std::exchange(totals_, {});
}

// ---- Light steps ----

Tick TimeSplit::slack_of(Share stage) const {
  // A model's operators may take long, and a full step may never have run them.
  return (runs_a_model(stage) ? 2500 : 5) * glue_;
}

void TimeSplit::divide(const Shares<Tick>& undivided, Shares<Tick>& totals) const {
  for (std::size_t i = 0; i < divisions_.size(); ++i) {
    const auto stage = static_cast<Share>(i);
    if (undivided[stage] > 0)
      divisions_[i].of_usual.divide(undivided[stage], runs_a_model(stage) ? stage : Share::other,
                                    totals);
  }
}

void TimeSplit::learn_from_step() {
  for (std::size_t i = 0; i < divisions_.size(); ++i) {
    const auto stage = static_cast<Share>(i);
    divisions_[i].learn(std::exchange(booked_[i], {}), slack_of(stage));
    longest_usual_[stage] = divisions_[i].longest_usual(slack_of(stage));
  }
}

void TimeSplit::set_light(bool is_light) {
  catch_up();
  is_light_ = is_light;
  booked_ = {};
  hook_time_ = 0;
}

Shares<Tick> TimeSplit::take_light_steps() {
  divide(std::exchange(light_undivided_, {}), light_totals_);
  return std::exchange(light_totals_, {});
}

Share TimeSplit::current_operator() const {
  if (!is_light_ || !is_in_program()) return current();
  if (runs_a_model(stage_)) return stage_;
  if (stage_ == Share::backward) return Share::optimizer;
  const Division& between = divisions_[static_cast<std::size_t>(Share::optimizer)];
  return between.of_usual.is_mostly(Share::data) ? Share::data : Share::other;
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
