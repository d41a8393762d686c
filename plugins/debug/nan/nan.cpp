// Names where a NaN or an infinity first appears.
#include <fmt/format.h>

#include <atomic>
#include <looptap/plugin/files.hpp>
#include <looptap/plugin/files/append_file.hpp>
#include <looptap/plugin/files/checkpoint_names.hpp>
#include <looptap/plugin/json.hpp>

#include "debug/module_filter.hpp"
#include "debug/nan/replay_keeper.hpp"
#include "debug/tools/nan_finder.hpp"

namespace {

using looptap::Event;
using looptap::plugins::Fault;
using looptap::plugins::NanFinder;
using looptap::plugins::ReplayKeeper;
using Subject = NanFinder::Subject;

struct Nan : looptap::plugins::ModuleHook {
  bool raise_exception = false;
  bool allow_infinity = false;
  bool save_replay = false;

  static void describe(looptap::Spec<Nan>& spec) {
    spec.summary("Names the first module, loss or update to make a NaN or an infinity.");
    spec.guard();
    describe_filter(spec);
    spec.option("raise_exception", &Nan::raise_exception,
                "Throw from the forward or backward pass, so that the optimizer does not update.");
    spec.option("allow_infinity", &Nan::allow_infinity,
                "Report NaNs alone. Otherwise only -inf on the way forward passes, as a mask.");
    spec.option("save_replay", &Nan::save_replay,
                "Save the first failing step's inputs, weights and random numbers. It copies each "
                "step's inputs.");
  }

  void start() override {
    table_ = tensors();
    remove_overwritten_reports();
    finder_ = std::make_unique<NanFinder>(
        *table_, NanFinder::Options{allow_infinity, !module_filter.empty()});
    if (save_replay && host().run().has_files != 0) {
      replay_ = std::make_unique<ReplayKeeper>(host());
      on_tensors(ReplayKeeper::moments,
                 [this](const looptap::TensorEvent& event) { replay_->see(event); });
    }
    on_modules(NanFinder::moments, [this](const looptap::TensorEvent& event) {
      if (event.moment() != LOOPTAP_ON_BACKWARD_END) {
        report(finder_->see(event.abi()));
      } else if (!is_in_backward_phase_) {
        report(finder_->catch_up());
      }
    });
    on("batch_start", [this](const Event& event) { begin_step(event.position().batch); });
    on("eval_batch_start",
       [this](const Event& event) { finder_->begin_step(event.position().batch); });
    for (const char* event : {"eval_end", "before_checkpoint"})
      on(event, [this](const Event&) { report(finder_->catch_up()); });
    on("before_backward", [this](const Event&) { is_in_backward_phase_ = true; });
    on("after_backward", [this](const Event&) { check_gradients(); });
    on("batch_end", [this](const Event&) { end_step(); });
  }

  void close() override {
    report(finder_->catch_up());
    if (const std::int64_t steps = finder_->faulty_steps(); steps > 1) {
      host().warning(fmt::format("{} steps had a NaN or an infinity", steps));
    }
  }

 private:
  void begin_step(std::int64_t step) {
    finder_->begin_step(step);
    is_in_backward_phase_ = has_checked_gradients_ = false;
    has_updated_ = false;
    if (replay_) replay_->expect_pass(true);
    if (step != next_step_) check_parameters(Subject::first_weights);
    next_step_ = step + 1;
  }

  void check_gradients() {
    is_in_backward_phase_ = false;
    has_checked_gradients_ = true;
    check_parameters(Subject::gradients);
    report(finder_->catch_up());
    if (replay_) replay_->expect_pass(false);
  }

  /// On a GPU, these counts are read in the next step or before a checkpoint, to save a
  /// synchronisation.
  void end_step() {
    has_updated_ = true;
    if (!has_checked_gradients_) check_parameters(Subject::gradients);
    check_parameters(Subject::updated_weights);
  }

  void check_parameters(Subject subject) {
    const looptap::Parameters all(table_, host().abi());
    report(finder_->see({all.begin(), all.size()}, subject));
  }

  void report(const std::optional<Fault>& fault) {
    if (!fault) return;
    const looptap::RunInfo& run = host().run();
    std::string message =
        run.world_size > 1 ? fmt::format("rank {}, {}", run.rank, fault->message) : fault->message;
    if (replay_ && !has_updated_ && !has_saved_replay_.exchange(true))
      message += write_replay(*fault);
    if (fault->is_news) record(*fault, message);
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
      replay_->save(file, fault.message);
    } catch (const std::exception& error) {
      return fmt::format(" The step could not be saved: {}", error.what());
    }
    looptap::announce(host(), file, true);
    return " To replay it, restore " + file.string();
  }

  void record(const Fault& fault, const std::string& message) const {
    const std::initializer_list<looptap::Arg> facts{
        {"step", fault.step},
        {"phase", fault.phase},
        {"module", fault.module},
        {"tensor", fault.tensor},
        {"nan", fault.counts.nan},
        {"positive_infinity", fault.counts.positive_infinity},
        {"negative_infinity", fault.counts.negative_infinity},
        {"message", message}};
    host().instant("nan", "fault");
    host().emit("nan", facts);
    const looptap::RunInfo& run = host().run();
    if (run.has_files == 0) return;
    std::string line;
    for (const looptap::Arg& fact : facts) {
      looptap::append_json_value(
          line += fmt::format("{}\"{}\":", line.empty() ? "{" : ",", fact.name), fact.value);
    }
    try {
      const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
      looptap::AppendFile(report_file(), looptap::AppendFile::Content::lines)
          .append(line + fmt::format(",\"time\":{:.3f}}}\n", now.count()));
    } catch (const std::system_error& error) {
      host().warning(error.what());  // as a guard, it would otherwise stop the loop
    }
  }

  std::filesystem::path report_file() const {
    const looptap::RunInfo& run = host().run();
    return std::filesystem::path(run.folder) / ("nan" + looptap::rank_suffix(run.rank) + ".jsonl");
  }

  void remove_overwritten_reports() const {
    std::error_code missing;
    if (host().run().if_exists == LOOPTAP_IF_EXISTS_OVERWRITE)
      std::filesystem::remove(report_file(), missing);
  }

  const looptap_tensors* table_ = nullptr;
  std::unique_ptr<NanFinder> finder_;
  std::atomic<bool> is_in_backward_phase_{false};
  std::unique_ptr<ReplayKeeper> replay_;
  std::atomic<bool> has_saved_replay_{false};
  std::atomic<bool> has_updated_{false};
  bool has_checked_gradients_ = false;
  std::int64_t next_step_ = -1;
};

}  // namespace

LOOPTAP_PLUGIN(Nan, "nan")
