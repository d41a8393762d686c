// Examines a few steps call by call, and records what the rules on everyday mistakes need.
#include <bit>
#include <looptap/plugin/threads.hpp>

#include "debug/anatomy/parameter_log.hpp"
#include "support/text/json_values.hpp"

namespace {

using namespace looptap;
using namespace looptap::anatomy;
using nlohmann::json;

/// 16, 24, 40, 64, 100, 160 and so on, and then every 10,000th. The ranks of a job examine the same
/// steps. These are round ones, at which a loop that averages its weights now and then does so.
std::int64_t next_round_step(std::int64_t after) {
  constexpr std::int64_t longest_gap = 10'000;
  for (std::int64_t scale = 1; scale < longest_gap / 10; scale *= 10) {
    for (const std::int64_t step : {16, 24, 40, 64, 100}) {
      if (step * scale > after) return step * scale;
    }
  }
  return ((after / longest_gap) + 1) * longest_gap;
}

/// Leaves out numbers that are not finite, and samples that were not taken.
void leave_out_blanks(json& fact) {
  for (auto item = fact.begin(); fact.is_structured() && item != fact.end();) {
    leave_out_blanks(*item);
    const bool is_blank = (item->is_number_float() && !std::isfinite(item->get<double>())) ||
                          (item->is_object() && item->value("count", 1) == 0);
    item = is_blank && fact.is_object() ? fact.erase(item) : std::next(item);
  }
}

class Anatomy : public Callback {
 public:
  static void describe(Spec<Anatomy>& spec) {
    spec.summary(
        "Examines a few steps call by call, and records what the rules on everyday mistakes need.");
    spec.writes_files();
  }

  void start() override {
    if (tensors() == nullptr) return;
    take_full_steps_only();
    on_tensors(LOOPTAP_ON_CALL, [this](const TensorEvent& event) { see(event.program_call()); });
    on("batch_end", [this](const Event& event) { end_step(event.position().batch); });
    on("turned_full",
       [this](const Event& event) { has_turned_full_ = event.args().number("in_step") == 1; });
    on("after_backward", [this](const Event&) { count_pass(); });
    on("calls_forgotten", [this](const Event&) { start_over(); });
    begin(first_steps, true);
  }

  void close() override {
    if (tensors() == nullptr) return;
    if (tape_) end();
    hand_over(true);
    ticker_.reset();
    record_finished();
    if (!has_ended_step_ && passes_ > 0) host().record("backward_passes", {{"count", passes_}});
  }

 private:
  /// Stale gradients show in the second step, and for an update by hand, in the third.
  static constexpr std::int64_t first_steps = 3;
  static constexpr std::int64_t usual_steps = 2;
  static constexpr std::int64_t most_new_modes = 16;

  // ---- When to examine ----

  void begin(std::int64_t steps, bool shows_operators) {
    constexpr std::int64_t most_operators = 50'000;
    if (!tape_) {
      tape_ = std::make_unique<Tape>(*tensors());
      progress_ = {};
    }
    progress_.steps_left = std::max(progress_.steps_left, steps);
    show_operators(shows_operators ? most_operators : 0);
  }

  void show_operators(std::int64_t count) {
    constexpr std::size_t most_calls = 60'000;
    if (tape_->calls.size() < most_calls) operators_left_ = std::max(operators_left_, count);
    choose();
  }

  void stop_operators() {
    operators_left_ = 0;
    tape_->note_gap();
    choose();
  }

  /// The steps until here were calls of a model, which has yet to be trained.
  void start_over() {
    if (tape_) end();
    next_step_ = 0;
    has_ended_step_ = false;
    always_clears_ = has_news_ = true;
    begin(first_steps, true);
  }

  void examine_news() {
    if (!tape_) --new_modes_left_;
    has_news_ = has_turned_full_ = true;
    begin(usual_steps, true);
  }

  void end() {
    if (!tape_->calls.empty()) arriving_.push_back(std::move(tape_));
    tape_.reset();
    operators_left_ = 0;
    choose();
  }

  void choose() const {
    constexpr std::uint32_t of_gradients = LOOPTAP_CALL_PASS | LOOPTAP_CALL_PASS_END |
                                           LOOPTAP_CALL_GRADIENT_READ | LOOPTAP_CALL_UPDATE;
    choose_calls(LOOPTAP_CALL_ZERO_GRAD | (tape_ ? of_gradients : 0) |
                 (operators_left_ > 0 ? LOOPTAP_CALL_OPERATOR : 0) |
                 (new_modes_left_ > 0 ? LOOPTAP_CALL_NEW_MODE : 0));
  }

  /// A rollout has tens of thousands of operators, and is seldom worth a second look.
  bool can_afford_operators() const {
    constexpr double seconds_for_each = 5e-6;
    constexpr double allowance = 0.1;
    constexpr double share = 0.001;
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - started_;
    return static_cast<double>(operators_) * seconds_for_each <=
           allowance + (share * elapsed.count());
  }

  void see(const looptap_call& call) {
    constexpr std::int64_t most_passes = 256;
    constexpr std::size_t most_calls = 120'000;
    if (call.kind == LOOPTAP_CALL_NEW_MODE) {
      if (!tape_ || call.name != std::string_view("repeats")) examine_news();
      return;
    }
    if (call.kind == LOOPTAP_CALL_ZERO_GRAD) has_cleared_ = true;
    if (!tape_) return;
    tape_->add(call);
    if (call.kind == LOOPTAP_CALL_UPDATE) ++progress_.updates;
    if (call.kind == LOOPTAP_CALL_PASS && call.argument_count > 0) {
      progress_.awaits_optimizer =
          progress_.awaits_optimizer ||
          std::ranges::any_of(std::span(call.arguments, call.argument_count),
                              [](const looptap_operand& each) { return each.optimizer >= 0; });
    }
    if (call.kind == LOOPTAP_CALL_OPERATOR) {
      ++operators_;
      if (--operators_left_ == 0) {
        progress_.is_cut_short = true;
        stop_operators();
      }
    }
    // After a long rollout, the next pass may be a usual one.
    if (call.kind == LOOPTAP_CALL_PASS_END && std::exchange(progress_.is_cut_short, false))
      show_operators(5'000);
    // Without an update, a step that is inferred never ends.
    if ((call.kind == LOOPTAP_CALL_PASS_END && ++progress_.passes >= most_passes) ||
        tape_->calls.size() >= most_calls)
      end();
  }

  /// A loop that marks its steps may add up the gradients of many.
  bool is_complete() const {
    constexpr std::int64_t most_steps = 40;
    if (progress_.steps_left > 0) return false;
    return progress_.updates >= 2 ||
           progress_.steps >= (progress_.awaits_optimizer ? most_steps : first_steps);
  }

  void end_step(std::int64_t next) {
    // A step that has turned full in its middle may have cleared its gradients unseen.
    const bool is_whole =
        std::exchange(has_ended_step_, true) && !std::exchange(has_turned_full_, false);
    const bool has_stopped_clearing =
        !std::exchange(has_cleared_, false) && is_whole && std::exchange(always_clears_, false);
    if (tape_) {
      ++progress_.steps;
      --progress_.steps_left;
      // A large model's operators take much memory, and two steps show them well enough.
      if (progress_.steps == usual_steps && operators_left_ > 0 && tape_->calls.size() > 5'000)
        stop_operators();
      if (is_complete()) end();
    }
    if (has_stopped_clearing) begin(first_steps, false);
    if (next >= next_step_ && next_step_ > 0) {
      new_modes_left_ = std::min(new_modes_left_ + 1, most_new_modes);
      begin(usual_steps, can_afford_operators());
    }
    if (next >= next_step_) {
      next_step_ = next_round_step(next);
      host().request_full_step(next_step_ - 1);  // since its end begins the examination
    }
    hand_over(false);
    if (tape_ || !arriving_.empty()) host().request_full_step(next);
  }

  void count_pass() {
    constexpr std::uint64_t fewest = 256;
    if (has_ended_step_) return;
    const auto passes = static_cast<std::uint64_t>(++passes_);
    if (passes >= fewest && std::has_single_bit(passes)) {
      host().record("backward_passes", {{"count", passes_}});
      if (passes == 4 * fewest) host().emit("new_facts");
    }
    hand_over(false);
  }

  // ---- From tapes to facts ----

  void hand_over(bool waits) {
    while (!arriving_.empty() && arriving_.front()->samples.have_arrived(waits)) {
      const std::scoped_lock lock(mutex_);
      finished_.push_back(std::move(arriving_.front()));
      arriving_.pop_front();
      if (waits) continue;
      if (!tape_ && std::exchange(has_news_, false)) host().emit("new_facts");
      if (!ticker_)
        ticker_.emplace("anatomy", std::chrono::hours(1), [this] { record_finished(); });
      ticker_->hurry();
    }
  }

  /// On the ticker's thread, and after it has ended.
  void record_finished() {
    std::unique_lock lock(mutex_);
    const std::vector<std::unique_ptr<Tape>> tapes = std::exchange(finished_, {});
    lock.unlock();
    try {
      for (const std::unique_ptr<Tape>& tape : tapes) record_facts(*tape);
    } catch (const std::exception& error) {
      if (!std::exchange(has_failed_, true)) host().warning(error.what());
    }
  }

  void record_facts(const Tape& tape) {
    Examination examination(tape, host().extension<looptap_stacks>(LOOPTAP_STACKS),
                            host().run().language);
    record("parameters", parameters_.add(examination));
    record("updates", updates_of(examination));
    if (host().run().world_size > 1) record("weights", weights_of(examination));
    if (std::ranges::any_of(tape.calls, &Call::is_operator)) {
      record("loss_graphs", loss_graphs_of(examination));
      record("forward_passes", forward_passes_of(examination, [this](const Leaf& leaf) {
               return parameters_.id_of(leaf);
             }));
    }
    record("call_orders", std::vector{call_order_of(examination)});
  }

  template <class Fact>
  void record(const char* topic, const std::vector<Fact>& facts) const {
    for (json fact : facts) {
      leave_out_blanks(fact);
      fact.erase("rank");  // the host adds it
      const ValueTree tree(fact);
      const looptap_host* abi = host().abi();
      throw_if_failed(abi->record(abi, topic, tree.root().fields, tree.root().count));
    }
  }

  // For the loop's thread.
  std::unique_ptr<Tape> tape_;
  struct Progress {
    std::int64_t steps_left = 0;
    std::int64_t steps = 0;
    std::int64_t passes = 0;
    std::int64_t updates = 0;
    bool awaits_optimizer = false;
    bool is_cut_short = false;
  } progress_;
  std::deque<std::unique_ptr<Tape>> arriving_;  // their samples are on their way from a device
  std::int64_t next_step_ = 0;
  std::int64_t operators_left_ = 0;
  std::int64_t new_modes_left_ = most_new_modes;
  std::int64_t operators_ = 0;
  std::int64_t passes_ = 0;  // before the first step has ended
  bool has_ended_step_ = false;
  bool has_turned_full_ = false;
  bool has_cleared_ = false;   // in this step
  bool always_clears_ = true;  // the first full step that does not is a reason to examine
  bool has_news_ = true;       // the first examination, or one of a new mode, is worth judging soon
  std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now();

  std::mutex mutex_;
  std::vector<std::unique_ptr<Tape>> finished_;

  ParameterLog parameters_;
  bool has_failed_ = false;
  std::optional<Ticker> ticker_;
};

}  // namespace

LOOPTAP_PLUGIN(Anatomy, "anatomy")
