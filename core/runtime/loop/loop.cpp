#include "runtime/loop/loop.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "support/system/cached_thread_id.hpp"

namespace looptap::runtime {
namespace {

using infer::Share;

void end_span(record::OpenSpan* span, ArgSpan args = {}) {
  if (span != nullptr) record::Recorder::end(*span, 0, args);
}

/// Runs `cleanup` even if `body` throws.
template <class Body, class Cleanup>
void finally(const Body& body, const Cleanup& cleanup) {
  try {
    body();
  } catch (...) {
    cleanup();
    throw;
  }
  cleanup();
}

}  // namespace

Loop::Loop(Position& position, const Observers& observers, const StopRequest& stop,
           ExitGate& exit_gate, const record::Clock& clock, double watch_budget, Hook before_loop)
    : position_(position),
      bus_(observers.bus),
      recorder_(observers.recorder),
      windows_(observers.windows),
      tensors_(observers.tensors),
      metrics_(observers.metrics),
      journal_(observers.journal),
      time_split_(observers.time_split),
      stop_(stop),
      exit_gate_(exit_gate),
      before_loop_(std::move(before_loop)),
      stages_(bus_),
      seconds_per_tick_(clock.map_at(record::now()).ns_per_tick * 1e-9),
      light_({bus_, windows_, tensors_, journal_, time_split_, observers.requests}, watch_budget,
             seconds_per_tick_) {}

void Loop::require_open(const char* call) const {
  exit_gate_.pass();
  if (closed_ && !exit_gate_.is_exiting())
    throw Error(fmt::format("{} was called after the run was closed", call));
}

void Loop::claim_thread(const char* call) {
  exit_gate_.pass();
  if (!bus_.on_loop_thread()) {
    if (in_step_) {
      throw Error(
          fmt::format("{} was called while another thread is in a step; a run has one loop, "
                      "and other threads use spans",
                      call));
    }
    take_over();
  }
  require_open(call);
}

void Loop::take_over() {
  bus_.claim_loop_thread();
  turn_full();
  has_gap_ = false;  // it began in the other thread's buffer
  Frame* step = find(stages_.step(Mode::train));
  if (step == nullptr) return;
  if (record::FlightLog* log = recorder_.flight_log()) log->set_loop_thread(this_thread_id());
  if (step->span == nullptr) return;
  // Only the thread that began a span can give it a step's arguments.
  step->span->label = record::intern("event/batch_begun_here");
  end_span(step->span);
  step->span = recorder_.buffer().begin(step->stage->span);
  if (step->span != nullptr) step->span->notes |= record::OpenSpan::structural;
  gap_.reset();
}

void Loop::become_ready() {
  if (!bus_.on_loop_thread() || closed_ || is_ready_.exchange(true)) return;
  tensors_.watch_inferred();
  before_loop_();
  emit(&bus_.topic("before_loop"));
}

Loop::Frame* Loop::find(const Stage& stage) {
  const auto found = std::find_if(frames_.rbegin(), frames_.rend(),
                                  [&](const Frame& frame) { return frame.stage == &stage; });
  return found != frames_.rend() ? &*found : nullptr;
}

Loop::Id Loop::push(const Stage& stage, Mode mode) {
  const bool timed = stage.holds_steps || recorder_.wants();
  record::OpenSpan* span = timed ? recorder_.buffer().begin(stage.span) : nullptr;
  if (span != nullptr) span->notes |= record::OpenSpan::structural;
  if (stage.share) time_split_.enter(*stage.share);
  frames_.push_back({next_id_, &stage, span, mode});
  return next_id_++;
}

// ---- Beginning ----

void Loop::begin_implicit_fit() {
  if (in_implicit_fit_ || find(stages_.of(Phase::fit)) != nullptr) return;
  in_implicit_fit_ = true;
  emit(stages_.of(Phase::fit).before);
}

Loop::Id Loop::begin_fit() {
  discard_inferred_step();
  if (!frames_.empty()) throw Error("a fit cannot begin inside another scope of the run");
  end_implicit_fit(Outcome::finished);
  emit(stages_.of(Phase::fit).before);
  return push(stages_.of(Phase::fit), Mode::train);
}

Loop::Id Loop::begin_epoch(std::int64_t length) {
  claim_thread("epoch()");
  ensure_ready();
  discard_inferred_step();
  if (length < 0) throw Error("an epoch's length cannot be negative; pass 0 if it is unknown");
  if (in_step_ || mode() != Mode::train || find(stages_.epoch) != nullptr) {
    throw Error("an epoch cannot begin inside an epoch, a step or an evaluation");
  }
  begin_implicit_fit();
  position_.epoch_length = length;
  windows_.cross(Edge::next_step, position_);
  if (windows_.is_any_open()) turn_full();
  if (!std::exchange(is_mid_epoch_, true)) emit(stages_.epoch.before);
  const Id id = push(stages_.epoch, Mode::train);
  previous_edge_ = record::now();
  take_time_between_steps();
  restart_gap();
  return id;
}

[[gnu::hot]] Loop::Id Loop::begin_step() {
  if (!infers_steps_ && can_open_at_once()) return open_light_step();
  claim_thread("step()");
  discard_inferred_step();
  infers_steps_ = false;
  return open_step();
}

void Loop::begin_inferred_step() {
  if (infers_steps_ && !bus_.on_loop_thread()) take_over();
  if (!infers_steps_ || in_step_ || mode() != Mode::train) return;
  claim_thread("a step");
  open_step();
}

/// Names the time since the last step by what is known of it.
void Loop::end_gap() {
  static const record::Label* const evaluation = record::intern("event/evaluation");
  static const record::Label* const rollout = record::intern("event/rollout");
  static const record::Label* const unknown = record::intern("event/between_steps");
  constexpr double negligible_seconds = 100e-6;
  const auto shares = time_split_.take_before_step();
  shares_before_step_ += shares;
  follows_inference_ = shares[Share::eval] + shares[Share::inference] > 0;
  const record::Tick rest = shares[Share::other] + shares[Share::forward] +
                            shares[Share::device_wait] + shares[Share::collective_wait];
  const bool is_data = 4 * rest <= shares[Share::data] ||
                       static_cast<double>(rest) * seconds_per_tick_ < negligible_seconds;
  const record::Label* label = is_data ? stages_.of(Phase::data).span : unknown;
  if (follows_inference_ && !idle_after_call_)
    label = shares[Share::eval] > 0 ? evaluation : rollout;
  gap_ = std::exchange(has_gap_, false) ? recorder_.buffer().end_gap(label) : std::nullopt;
}

Loop::Id Loop::open_step() {
  if (light_.is_on() && mode() == Mode::train && !in_step_) {
    bus_.drain();
    bus_.raise_deferred();
    begin_implicit_fit();
    windows_.plan_step(position_);
    if (!windows_.is_any_open()) return open_light_step();
    turn_full();
  }
  const infer::TimeSplit::Scope ours = time_split_.aside(Share::looptap);
  ensure_ready();
  bus_.drain();
  bus_.raise_deferred();
  tensors_.watch_inferred();
  tensors_.check_patterns();
  if (mode() != Mode::train) return begin_evaluation_step();
  if (in_step_) throw Error("a step cannot begin inside a step; end the first one's scope");

  end_gap();
  start_step(record::now());
  begin_implicit_fit();
  windows_.begin_step(position_);
  announce_step();
  in_step_.store(true, std::memory_order_relaxed);
  return push(stages_.step(Mode::train), Mode::train);
}

void Loop::start_step(record::Tick now) {
  if (position_.epoch_length > 0 && position_.batch_in_epoch == position_.epoch_length)
    warn_of_overrun();
  step_begin_ = now;
  if (previous_edge_ == 0) previous_edge_ = step_begin_;
  metrics_.set_step(position_.batch);
  if (record::FlightLog* log = recorder_.flight_log()) {
    if (!light_.is_on()) log->set_loop_thread(cached_thread_id());
    log->set_step(position_.batch, step_begin_);
  }
}

void Loop::announce_step() {
  tensors_.begin_step(true);
  if (!marks_data_) {
    emit(stages_.of(Phase::data).before);
    emit(stages_.of(Phase::data).after);
  }
  emit(stages_.step(Mode::train).before);
}

void Loop::turn_full() {
  if (!light_.is_on() || !bus_.on_loop_thread()) return;
  const infer::TimeSplit::Scope ours = time_split_.aside(Share::looptap);
  light_.turn_full(position_.batch, in_step_);
  bus_.deferring([&] {
    const auto step = std::ranges::find(frames_, &stages_.step(Mode::train), &Frame::stage);
    if (step == frames_.end()) return;
    const std::vector<Frame> inside(step + 1, frames_.end());
    announce_step();
    for (const Frame& frame : inside) emit(frame.stage->before);
  });
}

Loop::Id Loop::begin_evaluation_step() {
  const Mode now = mode();
  const Stage& stage = stages_.step(now);
  const std::int64_t index =
      find(stages_.of(now == Mode::eval ? Phase::eval : Phase::predict))->batches++;
  tensors_.begin_step(in_step_);
  emit(stage.before);
  const Id id = push(stage, now);
  frames_.back().batches = index;
  return id;
}

const record::Label* Loop::foreign_phase(Phase phase) const {
  const Stage& stage = stages_.of(phase);
  const bool may_claim_thread = stage.holds_steps || phase == Phase::load;
  return bus_.on_loop_thread() || may_claim_thread ? nullptr : stage.span;
}

Loop::Id Loop::begin_phase(Phase phase) {
  claim_thread("phase()");
  if (phase != Phase::load) ensure_ready();
  if (phase == Phase::fit) return begin_fit();
  if (phase == Phase::data && mode() == Mode::train) {
    marks_data_ = true;
    time_split_.leave_data_to_marks();
    begin_implicit_fit();
  }
  if (phase == Phase::iteration) begin_implicit_fit();
  if (phase >= Phase::train_batch && phase <= Phase::optimizer) begin_inferred_step();

  const Stage& stage = stages_.of(phase, mode());
  if (phase != Phase::eval) {
    emit(stage.before);
    return push(stage, phase == Phase::predict ? Mode::predict : mode());
  }
  const bool in_fit = in_implicit_fit_ || find(stages_.of(Phase::fit)) != nullptr;
  const Stage& wrapper = in_fit ? stages_.eval_within_fit : stages_.eval_standalone;
  emit(wrapper.before);
  const Id id = push(wrapper, mode());
  try {
    emit(stage.before);
  } catch (...) {
    end(id, Outcome::unfinished);
    throw;
  }
  push(stage, Mode::eval);
  return id;
}

void Loop::count(Id step, std::int64_t samples, std::int64_t tokens) {
  exit_gate_.pass();
  const auto frame = std::ranges::find(frames_, step, &Frame::id);
  if (frame == frames_.end() && exit_gate_.is_exiting()) return;
  if (frame == frames_.end()) throw Error("count() was called on a step that has ended");
  frame->samples += samples;
  frame->tokens += tokens;
}

void Loop::require_between_epochs(const char* call) {
  claim_thread(call);
  discard_inferred_step();
  if (in_step_ || find(stages_.epoch) != nullptr) {
    throw Error(fmt::format("{} cannot be called inside an epoch or a step", call));
  }
}

void Loop::restore(const std::function<bridge::Resumed()>& load) {
  require_between_epochs("restore_checkpoint()");
  turn_full();
  const Id scope = begin_phase(Phase::load);
  try {
    const bridge::Resumed resumed = load();
    if (!resumed.note.empty()) bus_.log().write(LOOPTAP_LOG_WARNING, resumed.note);
    resume(resumed.position);
  } catch (...) {
    end(scope, Outcome::unfinished);
    throw;
  }
  end(scope, Outcome::finished);
}

void Loop::between_steps(Hook action) {
  require_open("save_checkpoint()");
  turn_full();
  if (in_step_) {
    after_step_.push_back(std::move(action));
  } else {
    action();
  }
}

void Loop::resume(const Position& position) {
  require_between_epochs("resume()");
  turn_full();
  light_.keep_full_for_a_while();
  if (std::min({position.epoch, position.batch, position.batch_in_epoch}) < 0) {
    throw Error("resume() was given a negative position");
  }
  Position target = position;  // a copy, since `position` may be position_
  const bool in_load = find(stages_.of(Phase::load)) != nullptr;
  if (!in_load) emit(stages_.of(Phase::load).before);
  windows_.cross(Edge::end_of_epoch, position_);
  if (target.epoch == 0 && target.batch_in_epoch == 0) target.batch_in_epoch = target.batch;
  target.size = sizeof(Position);
  target.epoch_length = 0;
  target.first_batch = target.batch;
  position_ = target;
  show_between_steps();
  metrics_.set_step(std::max<std::int64_t>(target.batch - 1, 0));
  is_mid_epoch_ = target.batch_in_epoch > 0;
  resumed_ = is_mid_epoch_ ? ResumedEpoch{target.epoch, target.batch_in_epoch} : ResumedEpoch{};
  windows_.cross(Edge::next_step, position_);
  forget_gap();
  if (!in_load) emit(stages_.of(Phase::load).after);
}

// ---- Ending ----

void Loop::end(Id id, Outcome outcome, const Hook* before_checkpoint) {
  if (outcome == Outcome::finished && can_end_at_once() && frames_.back().id == id &&
      (before_checkpoint == nullptr || !*before_checkpoint))
    return end_light_step(nullptr);
  exit_gate_.pass();
  const auto is_open = [&] { return std::ranges::find(frames_, id, &Frame::id) != frames_.end(); };
  // Another thread may have made this scope's steps.
  if (!bus_.on_loop_thread() && (!in_step_ || infers_steps_) && is_open()) take_over();
  if (outcome == Outcome::unfinished && in_step_ && is_open()) turn_full();
  while (is_open()) {
    // An inferred step that is still open as its epoch ends has had no update.
    const bool is_step = frames_.back().stage == &stages_.step(Mode::train);
    if (is_step && infers_steps_ && frames_.back().id != id && outcome == Outcome::finished) {
      discard_inferred_step();
      continue;
    }
    try {
      end_innermost(outcome, frames_.back().id == id ? before_checkpoint : nullptr);
    } catch (...) {
      end(id, Outcome::unfinished);
      throw;
    }
  }
}

void Loop::end_innermost(Outcome outcome, const Hook* before_checkpoint) {
  if (light_.is_on() && outcome == Outcome::finished &&
      frames_.back().stage == &stages_.step(Mode::train))
    return end_light_step(before_checkpoint);
  const Frame frame = frames_.back();
  frames_.pop_back();
  if (frame.stage->share) time_split_.leave();
  if (frame.stage == &stages_.step(Mode::train)) {
    end_step(frame, outcome, before_checkpoint);
    return;
  }
  if (frame.stage == &stages_.epoch) {
    end_epoch(frame, outcome, before_checkpoint);
    return;
  }
  if (frame.stage == &stages_.step(frame.mode)) {
    end_span(frame.span, make_args(Arg{"index", frame.batches}));
  } else {
    end_span(frame.span);
  }
  const bool left_evaluation =
      frame.stage == &stages_.eval_within_fit || frame.stage == &stages_.of(Phase::predict);
  if (frame.stage == &stages_.of(Phase::fit)) forget_gap();
  if (outcome == Outcome::finished) emit_closing_events(*frame.stage, before_checkpoint);
  if (left_evaluation && !in_step_ && previous_edge_ != 0) {
    previous_edge_ = record::now();  // so that the evaluation is not counted as a wait for data
    take_time_between_steps();
    restart_gap();
  }
}

void Loop::emit_closing_events(const Stage& stage, const Hook* before_checkpoint) {
  emit(stage.after);
  if (before_checkpoint != nullptr && *before_checkpoint) {
    time_split_.enter_program();
    const infer::TimeSplit::Scope scope(time_split_);
    (*before_checkpoint)();
    take_time_between_steps();
  }
  emit(stage.checkpoint);
}

void Loop::end_step(const Frame& frame, Outcome outcome, const Hook* before_checkpoint) {
  const infer::TimeSplit::Scope ours = time_split_.aside(Share::looptap);
  tensors_.end_step(outcome == Outcome::finished);
  const record::Tick tick = record::now();
  if (frame.span != nullptr) {
    const auto args =
        make_args(Arg{"epoch", position_.epoch}, Arg{"batch", position_.batch},
                  Arg{"batch_in_epoch", position_.batch_in_epoch},
                  outcome == Outcome::finished ? Arg{"steps", frame.steps} : Arg{"aborted", true});
    const bool is_usual = outcome == Outcome::finished && frame.steps == 1;
    record::Recorder::end(*frame.span, LOOPTAP_RECORD_STEP, {args.data(), is_usual ? 3U : 4U},
                          tick);
    if (gap_ && !marks_data_) recorder_.buffer().write_gap(*gap_);
  }
  Journal::Steps steps = count_step(frame, outcome, tick);
  infer::Shares<record::Tick> shares = std::exchange(shares_before_step_, {});
  const bool counts_gap = !is_first_step_ && !follows_inference_ && !idle_after_call_;
  const record::Tick own_in_gap = counts_gap ? 0 : shares[Share::looptap];
  shares += time_split_.take_step();
  record::Tick own = shares[Share::looptap] - own_in_gap;
  // A first step loads libraries and fills caches, which would distort a short run's figures.
  steps.is_first = std::exchange(is_first_step_, false);
  if (steps.is_first) shares = {};
  light_.count_full_step(shares, position_.batch);
  if (!steps.is_first) own = shares[Share::looptap] - own_in_gap;
  // A step that looptap has drawn out is no stall of the program's.
  const double own_seconds = static_cast<double>(own) * seconds_per_tick_;
  steps.own_seconds =
      std::max(steps.own_seconds - (own_seconds / static_cast<double>(frame.steps)), 0.0);
  journal_.add_steps(position_, steps, tick);
  journal_.add_shares(shares);

  finally(
      [&] {
        const std::vector<Hook> actions = std::exchange(after_step_, {});
        bus_.drain();
        if (outcome == Outcome::finished) {
          emit_closing_events(*frame.stage, before_checkpoint);
          for (const Hook& action : actions) action();
        } else {
          emit(stages_.step_aborted);
        }
      },
      [&] {
        windows_.end_step(position_, tick);
        tensors_.follow_schedules(false);  // which have now chosen the next step's action
        choose_next_step(tick);
      });
}

Journal::Steps Loop::count_step(const Frame& frame, Outcome outcome, record::Tick now) {
  in_step_.store(false, std::memory_order_relaxed);

  if (record::FlightLog* log = recorder_.flight_log()) {
    log->add_steps(position_.batch, frame.steps, previous_edge_ != 0 ? previous_edge_ : step_begin_,
                   step_begin_, now, outcome != Outcome::finished);
  }
  position_.batch += frame.steps;
  // The exception that has ended a step may yet end the process, and then belongs to that step.
  if (outcome == Outcome::finished) show_between_steps();
  position_.batch_in_epoch += frame.steps;
  position_.sample += frame.samples;
  position_.sample_in_epoch += frame.samples;
  position_.token += frame.tokens;
  position_.token_in_epoch += frame.tokens;
  const auto seconds_until = [&](record::Tick end) {
    return static_cast<double>(end - std::min(previous_edge_, end)) * seconds_per_tick_;
  };
  const double seconds = seconds_until(now);
  const double between = seconds_until(step_begin_);
  const auto steps = static_cast<double>(frame.steps);
  position_.batch_wct = seconds / steps;
  position_.epoch_wct += seconds;
  position_.total_wct += seconds;
  previous_edge_ = now;
  if (idle_after_call_) [[unlikely]] {
    const double idle = static_cast<double>(*idle_after_call_) * seconds_per_tick_;
    return {frame.steps, seconds, std::min(between + idle, seconds),
            std::max(seconds - between - idle, 0.0)};
  }
  double own = follows_inference_ ? seconds - between : seconds;
  // A plugin's wait lets the device catch up with earlier steps, which is no stall of this one.
  if (time_split_.own_waits() != own_waits_) [[unlikely]] {
    const record::Tick waited = time_split_.own_waits() - own_waits_;
    own_waits_ += waited;
    own = std::max(own - (static_cast<double>(waited) * seconds_per_tick_), 0.0);
  }
  return {frame.steps, seconds, between, own / steps};
}

void Loop::choose_next_step(record::Tick now) {
  if (after_step_task_.is_due.load(std::memory_order_relaxed)) after_step_task_.run();
  light_.choose(position_.batch, now);
  restart_gap();
}

void Loop::end_inferred_step(std::int64_t count, Outcome outcome) {
  Frame* step = infers_steps_ ? find(stages_.step(Mode::train)) : nullptr;
  if (step == nullptr) return;
  step->steps = count;
  end(step->id, outcome);
}

void Loop::end_inferred_call(std::int64_t count, record::Tick idle) {
  idle_after_call_ = idle;
  end_inferred_step(count, Outcome::finished);
}

void Loop::forget_calls() {
  if (!bus_.on_loop_thread()) take_over();
  turn_full();
  discard_inferred_step();
  windows_.cross(Edge::end_of_epoch, position_);
  position_ = {.epoch = position_.epoch, .epoch_length = position_.epoch_length};
  idle_after_call_.reset();
  is_first_step_ = true;
  journal_.start_over();
  show_between_steps();
  metrics_.set_step(0);
  tensors_.check_patterns_again();
  light_.keep_full_for_a_while();
  windows_.cross(Edge::next_step, position_);
  forget_gap();
  emit(&bus_.topic("calls_forgotten"));
}

void Loop::switch_model(std::int64_t model, bool is_new) {
  constexpr double shortest_pause = 0.5;
  metrics_.record("models", fmt::format(R"(,"model":{})", model));
  const double gap =
      static_cast<double>(step_begin_ - std::min(previous_edge_, step_begin_)) * seconds_per_tick_;
  if (!is_new && gap < std::max(shortest_pause, 100 * position_.batch_wct)) return;
  // The time between two fits belongs to neither.
  turn_full();
  previous_edge_ = step_begin_;
  gap_.reset();
  is_first_step_ = true;
}

void Loop::discard_inferred_step() {
  if (!infers_steps_ || !in_step_) return;
  while (frames_.back().stage != &stages_.step(Mode::train))
    end_innermost(Outcome::unfinished, nullptr);
  if (record::OpenSpan* span = frames_.back().span)
    span->label = record::intern("event/after_last_step");
  end_span(frames_.back().span);
  frames_.pop_back();
  in_step_ = false;
  show_between_steps();
  tensors_.end_step(false);
  emit(&bus_.topic("batch_discarded"));
}

void Loop::end_epoch(const Frame& frame, Outcome outcome, const Hook* before_checkpoint) {
  end_span(frame.span, make_args(Arg{"epoch", position_.epoch}));
  forget_gap();
  const bool has_all_steps =
      position_.epoch_length > 0 && position_.batch_in_epoch >= position_.epoch_length;
  // A stop in mid-epoch must leave a position that training can resume from.
  if (outcome == Outcome::unfinished || (stop_.is_made() && !has_all_steps)) return;

  is_mid_epoch_ = false;
  if (position_.epoch == resumed_.epoch) resumed_.steps = position_.batch_in_epoch;
  if (position_.epoch == resumed_.epoch + 1 && resumed_.first_step > 0 &&
      resumed_.steps == resumed_.first_step + position_.batch_in_epoch)
    warn_of_repeated_batches();
  ++position_.epoch;
  position_.batch_in_epoch = position_.sample_in_epoch = position_.token_in_epoch = 0;
  position_.epoch_wct = 0;
  position_.epoch_length = 0;
  finally([&] { emit_closing_events(*frame.stage, before_checkpoint); },
          [&] { windows_.cross(Edge::end_of_epoch, position_); });
}

void Loop::end_implicit_fit(Outcome outcome) {
  if (!std::exchange(in_implicit_fit_, false)) return;
  forget_gap();
  if (outcome == Outcome::finished) emit(stages_.of(Phase::fit).after);
}

Outcome Loop::close(Outcome outcome) noexcept {
  if (outcome == Outcome::finished) bus_.deferring([&] { discard_inferred_step(); });
  if (in_step_) outcome = Outcome::unfinished;
  turn_full();
  // Of what has followed the last step, only an evaluation is part of the loop.
  shares_before_step_ += time_split_.take_step();
  infer::Shares<record::Tick> last;
  for (const Share share : {Share::eval, Share::inference})
    last[share] = shares_before_step_[share];
  journal_.add_last_passes(last);
  if (!frames_.empty()) end_quietly(frames_.front().id, outcome);
  bus_.deferring([&] { end_implicit_fit(outcome); });
  windows_.cross(Edge::end_of_run, position_);
  closed_ = true;
  return outcome;
}

void Loop::warn_of_overrun() {
  if (position_.epoch == resumed_.epoch) return warn_of_repeated_batches();
  if (std::exchange(has_warned_of_length_, true)) return;
  bus_.log().write(
      LOOPTAP_LOG_WARNING,
      fmt::format("epoch {} runs past the {} steps that run.epoch() was given; pass its "
                  "true length, or none",
                  position_.epoch, position_.epoch_length));
}

void Loop::warn_of_repeated_batches() {
  if (std::exchange(has_warned_of_length_, true)) return;
  bus_.log().write(
      LOOPTAP_LOG_WARNING,
      fmt::format(
          "epoch {} resumed after {} of its steps, but the loop began its data again, so the "
          "epoch runs past its length and training differs from an unbroken run. To carry on "
          "where it stopped, write: for (auto& batch : looptap::resumable(run, *loader))",
          resumed_.epoch, resumed_.first_step));
}

void Loop::take_time_between_steps() {
  if (light_.is_on()) {
    time_split_.end_light_step(record::now());
  } else {
    shares_before_step_ += time_split_.take_step();
  }
}

void Loop::show_between_steps() {
  if (record::FlightLog* log = recorder_.flight_log()) log->set_step(position_.batch, 0);
}

void Loop::restart_gap() {
  has_gap_ = recorder_.wants() && !marks_data_;
  if (has_gap_) recorder_.buffer().begin_gap();
}

void Loop::forget_gap() {
  previous_edge_ = 0;
  has_gap_ = false;
}

}  // namespace looptap::runtime
