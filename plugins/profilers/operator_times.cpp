// Times each operator in a few steps, and records them by name and by the program's line.
#include <looptap/plugin/threads.hpp>
#include <map>
#include <nlohmann/json.hpp>

#include "support/stacks/stacks.hpp"
#include "support/text/json_values.hpp"

namespace {

using namespace looptap;
using nlohmann::json;

struct Use {
  std::int64_t calls = 0;
  double seconds = 0;
};

struct TimedStep {
  /// An operator's name, its share, and its stack. The host keeps all three.
  using Key = std::tuple<const char*, const char*, const std::uintptr_t*, std::size_t>;

  std::int64_t step = 0;
  std::map<Key, Use> uses{};
  Use total{};
};

class OperatorTimes : public Callback {
 public:
  static void describe(Spec<OperatorTimes>& spec) {
    spec.summary(
        "Times each operator in a few steps, to name the heaviest and the many tiny ones.");
    spec.writes_files();
  }

  void start() override {
    if (tensors() == nullptr) return;
    take_full_steps_only();
    on_tensors(LOOPTAP_ON_CALL, [this](const TensorEvent& event) { see(event.program_call()); });
    on("batch_end", [this](const Event& event) { end_step(event.position().batch); });
    on("calls_forgotten", [this](const Event&) {
      open_.reset();
      next_step_ = 0;
      choose_calls(0);
    });
    choose_calls(0);
  }

  void close() override {
    ticker_.reset();
    record_finished();
  }

 private:
  static constexpr std::int64_t most_calls = 20'000;  // in a step

  void see(const looptap_call& call) {
    if (!open_) return;
    for (Use* use : {&open_->uses[{call.name, call.share, call.stack, call.depth}], &open_->total})
      *use = {use->calls + 1, use->seconds + call.seconds};
    if (open_->total.calls == most_calls) choose_calls(0);
  }

  void end_step(std::int64_t next) {
    if (open_) hand_over(next);
    if (next < next_step_) return;
    const bool is_due = next_step_ > 0 && can_afford();
    // Steps 2, 14, 30, 62 and so on: the built-in schedule and `anatomy` leave those alone.
    next_step_ = next_step_ == 0 ? next + 1 : std::max<std::int64_t>((2 * next) + 2, 14);
    host().request_full_step(next_step_ - 1);  // since its end begins the timing
    if (!is_due) return;
    open_ = TimedStep{next};
    choose_calls(LOOPTAP_CALL_TIMED_OPERATOR);
    host().request_full_step(next);
  }

  bool can_afford() const {
    constexpr double seconds_for_each = 2e-6;
    constexpr double allowance = 0.05;
    constexpr double share = 0.001;
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - started_;
    return static_cast<double>(calls_) * seconds_for_each <= allowance + (share * elapsed.count());
  }

  void hand_over(std::int64_t next) {
    choose_calls(0);
    TimedStep step = std::move(*open_);  // NOLINT(*-unchecked-optional-access): the caller checks
    open_.reset();
    calls_ += step.total.calls;
    if (step.uses.empty() || next != step.step + 1) return;
    const std::scoped_lock lock(mutex_);
    finished_.push_back(std::move(step));
    if (!ticker_)
      ticker_.emplace("operators", std::chrono::hours(1), [this] { record_finished(); });
    ticker_->hurry();
  }

  // ---- On the ticker's thread, and after it has ended ----

  void record_finished() {
    std::unique_lock lock(mutex_);
    const std::vector<TimedStep> steps = std::exchange(finished_, {});
    lock.unlock();
    for (const TimedStep& step : steps) {
      const json fact{{"at_step", step.step},
                      {"calls", step.total.calls},
                      {"seconds", step.total.seconds},
                      {"is_cut_short", step.total.calls >= most_calls},
                      {"operators", by_line(step)}};
      const ValueTree tree(fact);
      const looptap_host* abi = host().abi();
      throw_if_failed(abi->record(abi, "operators", tree.root().fields, tree.root().count));
    }
  }

  /// Leaves out those that take little time in few calls.
  json by_line(const TimedStep& step) const {
    const auto& stacks = host().extension<looptap_stacks>(LOOPTAP_STACKS);
    std::map<std::array<std::string, 4>, Use> merged;
    for (const auto& [key, use] : step.uses) {
      const auto& [name, share, stack, depth] = key;
      const std::vector<looptap_frame> frames = frames_of(stacks, {stack, depth});
      const looptap_frame* own = innermost_own(frames);
      Use& sum = merged[{name, share, own != nullptr ? looptap::function_name(*own) : "",
                         own != nullptr ? source_line(*own) : ""}];
      sum = {sum.calls + use.calls, sum.seconds + use.seconds};
    }
    json rows = json::array();
    for (const auto& [key, use] : merged) {
      if (use.seconds < step.total.seconds / 500 && use.calls < 20) continue;
      rows.push_back({{"name", key[0]},
                      {"share", key[1]},
                      {"function", key[2]},
                      {"line", key[3]},
                      {"calls", use.calls},
                      {"seconds", use.seconds}});
    }
    return rows;
  }

  // For the loop's thread.
  std::optional<TimedStep> open_;
  std::int64_t next_step_ = 0;
  std::int64_t calls_ = 0;
  std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now();

  std::mutex mutex_;
  std::vector<TimedStep> finished_;
  std::optional<Ticker> ticker_;
};

}  // namespace

LOOPTAP_PLUGIN(OperatorTimes, "operator_times")
