// Names where a NaN or an infinity first appears.
#include <fmt/format.h>

#include <atomic>
#include <cmath>

#include "debug/module_filter.hpp"
#include "debug/nan/fault_log.hpp"
#include "debug/nan/origins.hpp"
#include "debug/nan/replay_keeper.hpp"
#include "support/debug/nan_finder.hpp"
#include "support/files/checkpoint_names.hpp"

namespace {

using looptap::Event;
using looptap::Fault;
using looptap::NanFinder;
using looptap::plugins::Origins;
using looptap::plugins::ReplayKeeper;
using looptap::plugins::TracedFault;
using Subject = NanFinder::Subject;
using TensorList = std::span<const looptap_parameter>;

struct Nan : looptap::plugins::ModuleHook {
  bool raise_exception = false;
  bool allow_infinity = false;
  bool save_replay = false;
  bool operators = false;
  bool loss_scaling = false;
  bool trace_on_device = true;

  static void describe(looptap::Spec<Nan>& spec) {
    spec.summary("Names the operator and source line that made a NaN or an infinity.");
    spec.guard("raise_exception");
    describe_filter(spec);
    spec.option("raise_exception", &Nan::raise_exception,
                "Throw from the forward or backward pass, so that the optimizer does not update.");
    spec.option("allow_infinity", &Nan::allow_infinity,
                "Report NaNs alone. Otherwise only -inf on the way forward passes, as a mask.");
    spec.option("save_replay", &Nan::save_replay,
                "Save the first failing step's inputs, weights and random numbers. It copies each "
                "step's inputs.");
    spec.option("operators", &Nan::operators,
                "Also trace the operators that record no gradients, such as data code and the "
                "update. It is slow, so give the hook a schedule.");
    spec.option("loss_scaling", &Nan::loss_scaling,
                "Report a bad gradient only if the loop goes on to use it. That is already so for "
                "the float16 gradients of a loss that was multiplied by a factor.");
    spec.option("trace_on_device", &Nan::trace_on_device,
                "On an accelerator, screen each operator's result, with one wait in each step. "
                "Otherwise it names only the step, and most steps wait for nothing.");
  }

  void check() override {
    if (operators && !module_filter.empty()) {
      throw looptap::OptionError(
          "operators",
          "a module_filter checks modules, and no operators; leave out one of the two");
    }
  }

  void start() override {
    table_ = tensors();
    std::error_code missing;
    if (host().run().if_exists == LOOPTAP_IF_EXISTS_OVERWRITE)
      std::filesystem::remove(looptap::plugins::fault_log_of(host().run()), missing);
    if (module_filter.empty()) origins_ = std::make_unique<Origins>(*table_, operators);
    finder_ = std::make_unique<NanFinder>(
        *table_,
        NanFinder::Options{allow_infinity, !sees_all_modules(),
                           [this](Fault& fault, const auto& in) { return review(fault, in); }});
    if (save_replay && host().run().has_files != 0) {
      replay_ = std::make_unique<ReplayKeeper>(host());
      on_tensors(ReplayKeeper::moments,
                 [this](const looptap::TensorEvent& event) { replay_->see(event); });
    }
    // A light step knows of a NaN only as its pass ends, and does not keep the step's inputs.
    if (origins_ && !raise_exception && !save_replay && !operators)
      misses_light_steps_ = take_full_steps_only();
    on("turned_full", [this](const Event& event) { join(event); });
    on_modules(moments(), [this](const looptap::TensorEvent& event) { see(event); });
    on("batch_start", [this](const Event& event) { begin_step(event.position()); });
    on("eval_batch_start",
       [this](const Event& event) { finder_->begin_step(step_ = event.position().batch); });
    on("eval_end", [this](const Event&) { report(finder_->catch_up()); });
    on("before_checkpoint", [this](const Event&) { catch_up(); });
    on("before_backward", [this](const Event&) { is_in_backward_phase_ = true; });
    on("after_backward", [this](const Event&) { after_backward(); });
    on("before_optimizer_step", [this](const Event&) { before_update(); });
    on("batch_end", [this](const Event&) { end_step(); });
    on("non_finite_device_loss", [this](const Event& event) { see_late_loss(event); });
    on("calls_forgotten", [this](const Event&) { faulty_step_ = -1; });
  }

  void close() override {
    catch_up();
    check_freed();
    check_step();
    if (const std::int64_t steps = finder_->faulty_steps(); steps > 1)
      host().warning(fmt::format("{} steps had a NaN or an infinity", steps));
  }

 private:
  /// Large weights are scanned this often, unless each step's must be. In between, the next forward
  /// pass reveals a bad one, since it reads them anyway.
  static constexpr std::int64_t steps_per_sweep = 16;
  /// Each sweep waits for a device, and light steps should not be paying for that.
  static constexpr std::int64_t steps_per_late_sweep = 512;
  static constexpr const char* on_tracing_device =
      ". To name the operator, set 'trace_on_device: true'.";

  /// A program may catch the exception and skip the batch, so it must come before a module such as
  /// BatchNorm has learnt from it.
  bool sees_all_modules() const { return raise_exception && module_filter.empty(); }
  std::uint32_t moments() const {
    if (!origins_) return NanFinder::moments;
    return (NanFinder::moments & ~(LOOPTAP_ON_OUTPUT_GRADIENT | LOOPTAP_ON_INPUT_GRADIENT)) |
           (sees_all_modules() ? 0 : LOOPTAP_WITHOUT_GRADIENTS) | LOOPTAP_TRACE_ORIGINS |
           (trace_on_device ? LOOPTAP_TRACE_ON_DEVICE : 0) |
           (operators ? LOOPTAP_TRACE_OPERATORS : 0);
  }
  looptap_tensor_info info_of(const looptap_tensor* tensor) const {
    return looptap::TensorRef(*table_, tensor).info();
  }
  bool spares_device() const { return is_on_device_ && origins_ && !trace_on_device && !operators; }
  bool hears_late_losses() const { return spares_device() && has_had_light_steps_; }
  /// On the CPU, tracing has scanned them as they were made.
  bool scans_gradients() const { return !origins_ || (is_on_device_ && !spares_device()); }

  // ---- Through a step ----

  void begin_step(const looptap::Position& position) {
    check_freed();
    const bool is_late = std::exchange(joined_at_, -1) == position.batch;
    if (!is_late) finder_->begin_step(step_ = position.batch);
    is_in_backward_phase_ = has_checked_gradients_ = false;
    has_updated_ = false;
    if (replay_) replay_->expect_pass(true);
    report_held();
    const bool follows_light_steps = misses_light_steps_ && next_step_ >= 0 &&
                                     position.batch > next_step_ &&
                                     position.batch != position.first_batch;
    has_had_light_steps_ = has_had_light_steps_ || follows_light_steps;
    const bool follows = position.batch == next_step_ || follows_light_steps;
    has_schedule_ = has_schedule_ || (!follows && position.batch != position.first_batch);
    next_step_ = position.batch + 1;
    if (!follows) report(finder_->see(all_parameters(), Subject::first_weights));
    const TensorList buffers = all_buffers();
    if (std::exchange(known_buffers_, buffers.size()) != buffers.size() || !follows)
      report(finder_->see(buffers, Subject::first_buffers));
    // In a step that is under way, they may hold only what its own fault has led to.
    if (follows_light_steps && !is_late && !spares_device()) check_state();
  }

  /// Light steps have ended, between two steps or inside one.
  void join(const Event& event) {
    finder_->join_step(step_ = event.position().batch);
    if (event.args().number("in_step").value_or(0) != 0) joined_at_ = step_;
    has_checked_state_ = false;
  }

  void see(const looptap::TensorEvent& event) {
    if (event.moment() == LOOPTAP_ON_BACKWARD_END) {
      if (origins_ && !finder_->is_done()) report_traced(origins_->find(LOOPTAP_OF_PASS));
      if (!is_in_backward_phase_ && !spares_device()) report(finder_->catch_up());
      return;
    }
    const bool is_loss = event.moment() == LOOPTAP_ON_LOSS;
    if (event.tensors().size() > 0 && (is_loss || !trace_on_device)) {
      const bool is_on_device = info_of(event.tensors().begin()->tensor).is_on_accelerator != 0;
      if (is_on_device) is_on_device_ = true;
      if (is_on_device && (is_loss ? hears_late_losses() : spares_device())) return;
    }
    report(finder_->see(event.abi()));
  }

  void after_backward() {
    is_in_backward_phase_ = false;
    has_checked_gradients_ = true;
    if (scans_gradients()) report(finder_->see(all_parameters(), Subject::gradients));
    if (raise_exception || !spares_device()) report(finder_->catch_up());
    if (replay_) replay_->expect_pass(false);
  }

  /// A loop that scales its loss skips the update after an overflow, so this one has not.
  void before_update() {
    // Python's fused optimizers are called anyway, and skip by themselves. end_step() finds out.
    if (std::string_view(host().run().language) != "C++") return;
    std::optional<Fault> overflow = take_overflow();
    if (!overflow || !has_bad(&looptap_parameter::gradient)) return;
    overflow->text += " The loop did not skip the update.";
    report(finder_->admit(*overflow));
  }

  /// On a GPU, these counts are read in the next step or before a checkpoint, to save a wait.
  void end_step() {
    has_updated_ = true;
    if (!has_checked_gradients_ && scans_gradients())
      report(finder_->see(all_parameters(), Subject::gradients));
    judge_overflow();
    const bool is_sweep = hears_late_losses() ? step_ >= last_sweep_ + steps_per_late_sweep
                                              : step_ % steps_per_sweep == steps_per_sweep - 1;
    has_checked_state_ = false;
    if (check_step() || is_sweep || raise_exception || save_replay || operators || has_schedule_ ||
        scans_gradients())
      check_state();
    if (!is_sweep || !spares_device()) return;
    last_sweep_ = step_;
    holds_faults_ = misses_light_steps_;
    report(finder_->catch_up());
    holds_faults_ = false;
  }

  /// It comes a few steps late, also from a light step.
  void see_late_loss(const Event& event) {
    if (!spares_device() || !misses_light_steps_) return;
    const double value = event.args().number("value").value_or(NAN);
    if (allow_infinity && !std::isnan(value)) return;
    held_.reset();
    const auto count = [](bool has) { return has ? LOOPTAP_UNCOUNTED : 0; };
    const looptap_non_finite counts{count(std::isnan(value)), count(value > 0), count(value < 0)};
    report(finder_->admit(
        {.step = static_cast<std::int64_t>(event.args().number("step").value_or(0)),
         .phase = "loss",
         .tensor = "the loss",
         .counts = looptap::at_least(counts),
         .text = looptap::show_counts(counts) + " in the loss" + on_tracing_device}));
  }

  void report_held() {
    if (std::optional<Fault> fault = std::exchange(held_, {})) report(finder_->admit(*fault));
  }

  void judge_overflow() {
    // A scaler halves its factor each time, so by then no factor is left to blame.
    constexpr std::int64_t most_in_a_row = 40;
    std::optional<Fault> overflow = take_overflow();
    overflows_in_a_row_ = overflow ? overflows_in_a_row_ + 1 : 0;
    if (!overflow) return;
    if (has_bad(&looptap_parameter::gradient) && has_bad(&looptap_parameter::value)) {
      overflow->text += " The loop did not skip the update.";
    } else if (overflows_in_a_row_ >= most_in_a_row) {
      overflow->text += fmt::format(" That is so in {} steps in a row, whatever the loss's scale.",
                                    overflows_in_a_row_);
    } else {
      return;
    }
    report(finder_->admit(*overflow));
  }

  void catch_up() {
    report_held();
    if (!has_checked_state_) check_state();
    report(finder_->catch_up());
  }

  // ---- Parameters and buffers ----

  TensorList all_parameters() const {
    std::size_t count = 0;
    const looptap_parameter* all = table_->parameters(host().abi(), &count);
    return {all, count};
  }
  TensorList all_buffers() const {
    std::size_t count = 0;
    const looptap_parameter* all = table_->buffers(host().abi(), &count);
    return {all, count};
  }

  void check_state() {
    has_checked_state_ = true;
    report(finder_->see(all_parameters(), Subject::updated_weights));
    report(finder_->see(all_buffers(), Subject::buffers));
  }

  /// It waits for a device, which only an overflow calls for.
  bool has_bad(const looptap_tensor* looptap_parameter::* part) const {
    NanFinder other(*table_, {allow_infinity});
    const Subject subject =
        part == &looptap_parameter::gradient ? Subject::gradients : Subject::updated_weights;
    return other.see(all_parameters(), subject) || other.catch_up();
  }

  // ---- Faults ----

  std::optional<TracedFault> trace(const Fault& fault, const NanFinder::Source& in) const {
    if (in.moment == 0 && in.subject == Subject::first_weights) return std::nullopt;
    if (in.tensor != nullptr && (in.moment != 0 || in.subject != Subject::gradients))
      return origins_->find(LOOPTAP_OF_TENSOR, in.tensor);
    if (in.moment != 0 || in.subject == Subject::gradients) {
      auto traced = origins_->find(LOOPTAP_OF_PASS_ON_DEVICE);
      return fault.step == step_ ? traced : std::nullopt;
    }
    for (const looptap_parameter& each :
         in.subject == Subject::buffers ? all_buffers() : all_parameters()) {
      if (each.name == in.name) return origins_->find(LOOPTAP_OF_TENSOR, each.value);
    }
    return std::nullopt;
  }

  bool review(Fault& fault, const NanFinder::Source& in) {
    std::optional<TracedFault> traced = origins_ ? trace(fault, in) : std::nullopt;
    if (traced) {
      if (traced->fault.tensor.empty() && in.moment == LOOPTAP_ON_LOSS)
        traced->fault.tensor = fault.tensor;
      // Weights that an earlier fault has spoilt may be those of a model that is no longer trained.
      if (in.moment == 0 && !raise_exception && follows_from_fault(*traced)) return false;
      fault = in_step(*traced, fault.step);
    } else if (origins_ && in.moment != 0) {
      fault.text = untraced(fault, in);
    }
    if (holds_faults_ && !held_) held_ = fault;
    return !holds_faults_ && !holds_back(fault, traced && traced->is_scaled);
  }

  /// Says what would name the operator.
  std::string untraced(const Fault& fault, const NanFinder::Source& in) const {
    if (in.moment != LOOPTAP_ON_LOSS)
      return fault.text + (operators ? "" : " To name the operator, set 'operators: true'.");
    return fault.text.substr(0, fault.text.find(". ")) +
           (spares_device() ? on_tracing_device : ". Its making was not seen.");
  }

  /// A result counts in the step whose loss it spoils, and a write in the step that made it.
  Fault in_step(const TracedFault& traced, std::int64_t step) const {
    Fault fault = traced.fault;
    const bool is_write = fault.phase == "update" || fault.phase == "buffer";
    fault.step = is_write ? std::min(fault.step, step) : step;
    if (fault.phase == "update" && traced.kind == LOOPTAP_ORIGIN_WRITE && !spares_device() &&
        !has_overflowed_ && !follows_from_fault(traced))
      fault.text += " The backward pass had made sound gradients.";
    return fault;
  }

  bool follows_from_fault(const TracedFault& traced) const {
    return traced.fault.phase == "update" && traced.fault.step <= faulty_step_;
  }

  bool holds_back(const Fault& fault, bool is_scaled) {
    if (fault.phase != "backward" || !(is_scaled || loss_scaling)) return false;
    const std::scoped_lock lock(overflow_mutex_);
    if (!overflow_ || origins_) overflow_ = fault;
    has_overflowed_ = true;
    return true;
  }

  std::optional<Fault> take_overflow() {
    if (!has_overflowed_) return std::nullopt;
    const std::scoped_lock lock(overflow_mutex_);
    return std::exchange(overflow_, std::nullopt);
  }

  void report_traced(const std::optional<TracedFault>& traced) {
    if (!traced || (allow_infinity && traced->reached.nan == 0)) return;
    Fault fault = in_step(*traced, step_);
    if (!holds_back(fault, traced->is_scaled)) report(finder_->admit(std::move(fault)));
  }

  /// No forward pass or sweep comes after the last update of a model that the program drops.
  void check_freed() {
    std::optional<TracedFault> traced = origins_ ? origins_->find(LOOPTAP_OF_FREED) : std::nullopt;
    if (traced && (!allow_infinity || traced->reached.nan > 0))
      report(finder_->admit(std::move(traced->fault)));
  }

  /// Returns whether a parameter or a buffer may have been spoilt.
  bool check_step() {
    std::optional<TracedFault> traced = origins_ ? origins_->find(LOOPTAP_OF_STEP) : std::nullopt;
    if (!traced || !traced->fault.tensor.empty()) return traced.has_value();
    traced->fault.text += " It reached no backward pass.";
    if (traced->fault.step > faulty_step_ && (!allow_infinity || traced->reached.nan > 0))
      report(finder_->admit(std::move(traced->fault)));
    return false;
  }

  void report(const std::optional<Fault>& fault) {
    if (!fault) return;
    faulty_step_ = step_.load();
    const looptap::RunInfo& run = host().run();
    std::string message = fault->message();
    if (run.world_size > 1) message = fmt::format("rank {}, {}", run.rank, message);
    if (replay_ && !has_updated_ && !has_saved_replay_.exchange(true))
      message += write_replay(*fault);
    if (fault->is_news) looptap::plugins::log_fault(host(), *fault, message);
    if (raise_exception) {
      finder_->begin_again();
      throw std::runtime_error(message);
    }
    if (fault->is_news) host().error(message);
  }

  std::string write_replay(const Fault& fault) const {
    const looptap::RunInfo& run = host().run();
    const auto file = looptap::rank_part(
        std::filesystem::path(run.folder) / fmt::format("replay_{}.pt", fault.step), run.rank);
    try {
      replay_->save(file, fault.message());
    } catch (const std::exception& error) {
      return fmt::format(" The step could not be saved: {}", error.what());
    }
    looptap::announce(host(), file, true);
    return " To replay it, restore " + file.string();
  }

  const looptap_tensors* table_ = nullptr;
  std::unique_ptr<Origins> origins_;  // null with a module_filter
  std::unique_ptr<NanFinder> finder_;
  std::unique_ptr<ReplayKeeper> replay_;

  // Any thread that computes may use these.
  std::atomic<std::int64_t> step_{0};
  std::atomic<std::int64_t> faulty_step_{-1};  // the latest
  std::atomic<bool> is_in_backward_phase_{false};
  std::atomic<bool> is_on_device_{false};
  std::atomic<bool> has_had_light_steps_{false};
  std::atomic<bool> has_saved_replay_{false};
  std::atomic<bool> has_updated_{false};
  std::atomic<bool> has_overflowed_{false};
  std::mutex overflow_mutex_;
  std::optional<Fault> overflow_;  // a bad gradient that the loop may yet skip

  bool has_checked_gradients_ = false;
  bool has_checked_state_ = true;
  bool has_schedule_ = false;  // so the next forward pass may go unseen
  bool misses_light_steps_ = false;
  std::int64_t last_sweep_ = 0;  // that has waited for a device
  /// What a sweep finds on a device may follow from a light step, whose loss is logged only as the
  /// next step begins. So it is held until then.
  bool holds_faults_ = false;
  std::optional<Fault> held_;
  std::int64_t next_step_ = -1;
  std::int64_t joined_at_ = -1;
  std::int64_t overflows_in_a_row_ = 0;
  std::size_t known_buffers_ = 0;
};

}  // namespace

LOOPTAP_PLUGIN(Nan, "nan")
