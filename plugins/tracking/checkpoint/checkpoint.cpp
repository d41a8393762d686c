// Decides when to save, and which checkpoint to resume from. The host does the saving.
#include <fmt/format.h>

#include <cmath>
#include <looptap/plugin/files.hpp>
#include <memory>
#include <set>
#include <utility>

#include "tracking/checkpoint/checkpoint_folder.hpp"
#include "tracking/checkpoint/step_gap.hpp"
#include "tracking/checkpoint/termination.hpp"

namespace {

using looptap::Event;
using looptap::throw_if_failed;
using namespace looptap;
using namespace looptap::plugins;

struct Checkpoint : looptap::Callback {
  std::string folder = "{run_name}";
  std::optional<std::int64_t> every;
  std::optional<std::int64_t> every_epochs;
  std::int64_t checkpoints_to_keep = 2;
  std::optional<std::string> best_metric;
  std::string best_mode = "min";
  bool save_on_sigterm = false;
  double sigterm_deadline_seconds = 300;
  bool overwrite = false;
  std::optional<std::string> warm_start;

  static void describe(looptap::Spec<Checkpoint>& spec) {
    spec.summary("Saves the models and optimizers, and resumes from them with if_exists: resume.");
    spec.needs(LOOPTAP_STATE);
    spec.guard();
    spec.writes_files();
    spec.option("folder", &Checkpoint::folder, "Where the files go, under output_dir.");
    spec.option("every", &Checkpoint::every, "Save every this many steps.").min(1);
    spec.option(
            "every_epochs", &Checkpoint::every_epochs,
            "Save every this many epochs; 0 for never. If null, after each unless `every` is set.")
        .min(0);
    spec.option("checkpoints_to_keep", &Checkpoint::checkpoints_to_keep,
                "Keep only this many of the newest, beside best.pt; -1 keeps all.")
        .min(-1);
    spec.option("best_metric", &Checkpoint::best_metric,
                "Save best.pt whenever this metric is the best so far.");
    spec.option("best_mode", &Checkpoint::best_mode, "Which end of the metric is best.")
        .choices({"min", "max"});
    spec.option("save_on_sigterm", &Checkpoint::save_on_sigterm,
                "Hold SIGTERM back until the step has ended and is saved.");
    spec.option("sigterm_deadline_seconds", &Checkpoint::sigterm_deadline_seconds,
                "If the step has not ended this long after SIGTERM, the job ends unsaved.")
        .min(0);
    spec.option("overwrite", &Checkpoint::overwrite,
                "Replace an earlier run's files, whatever if_exists says.");
    spec.option("warm_start", &Checkpoint::warm_start,
                "A checkpoint or a state dict whose weights the run begins with, unless it "
                "resumes. Its steps count from 0.");
  }

  void check() override {
    path_ = {host(), "folder", folder};
    if (path_.differs_by_rank())
      throw looptap::OptionError("folder", "all ranks share it, so it cannot have a rank in it");
    if (checkpoints_to_keep == 0) {
      throw looptap::OptionError("checkpoints_to_keep",
                                 "with 0 there would be nothing to resume from; -1 keeps all");
    }
  }

  void start() override {
    state_ = &host().extension<looptap_state>(LOOPTAP_STATE);
    if_exists_ = overwrite ? std::uint32_t{LOOPTAP_IF_EXISTS_OVERWRITE} : host().run().if_exists;
    is_asked_to_resume_ =
        !overwrite && host().run().configured_if_exists == LOOPTAP_IF_EXISTS_RESUME;
    if (const char* reason = state_->check_resume(host().abi(), nullptr);
        reason && is_asked_to_resume_) {
      const std::string kept = reason;  // the next call of the host replaces the text
      refuse_resume(kept, CheckpointFolder::newest_in(path_.get()));
    }
    if (warm_start && !std::filesystem::is_regular_file(looptap::expand_home(*warm_start)))
      throw looptap::OptionError("warm_start", "there is no file " + *warm_start);
    if (warm_start) warm_start = std::filesystem::absolute(looptap::expand_home(*warm_start));
    gap_ = std::make_unique<StepGap>(host());
    files_ = std::make_unique<CheckpointFolder>(path_.get(), if_exists_, host());
    if (save_on_sigterm)
      termination_ = std::make_unique<HeldTermination>(
          host(), std::chrono::duration<double>(sigterm_deadline_seconds));

    on("before_loop", [this](const Event&) { before_loop(); });
    on("batch_start", [this](const Event& event) { begin_step(event.position()); });
    on("batch_aborted", [this](const Event&) { is_in_step_ = false; });
    on("batch_checkpoint", [this](const Event& event) {
      is_in_step_ = false;
      // Several inferred steps may end at once.
      is_due_ = is_due_ || (every && event.position().batch / *every > step_ / *every);
      gap_->begin(event.position());
      save_what_is_due(event.position());
    });
    on("epoch_checkpoint", [this](const Event& event) {
      const std::int64_t period = every_epochs.value_or(every ? 0 : 1);
      is_due_ = is_due_ || (period > 0 && event.position().epoch % period == 0);
      save_what_is_due(event.position());
    });
    on("checkpoint_request", [this](const Event& event) {
      is_due_ = true;
      best_is_due_ = best_is_due_ || event.args().number("is_best").value_or(0) != 0;
      save_what_is_due(event.position());
    });
    if (best_metric) on("metric", [this](const Event& event) { see_metric(event); });
    on("fit_end", [this](const Event&) { report_silence(); });
  }

  void close() override {
    if (!files_) return;
    files_->keep_newest(checkpoints_to_keep, last_saved_step_);  // the other ranks have caught up
    if (!last_saved_.empty()) host().info("saved " + last_saved_.string());
  }

 private:
  [[noreturn]] static void refuse_resume(const std::string& reason,
                                         const std::optional<std::filesystem::path>& file) {
    throw std::runtime_error(fmt::format(
        "'if_exists' is resume, but this run cannot be resumed exactly: {}{} To begin a new run "
        "from saved weights, remove 'if_exists', choose a new 'run_name', and give checkpoint the "
        "option 'warm_start: {}'",
        reason, reason.ends_with(';') ? "" : ".", file ? file->string() : "FILE"));
  }

  void before_loop() {
    const bool has_resumed = if_exists_ == LOOPTAP_IF_EXISTS_RESUME && resume();
    if (!has_resumed && warm_start) {
      throw_if_failed(state_->load_weights(host().abi(), warm_start->c_str()));
      host().info("began with the weights of " + *warm_start);
    }
    gap_->begin_loop();
  }

  bool resume() {
    const auto [latest, obstacle] = files_->choose_latest();
    if (!latest && !obstacle.empty() && is_asked_to_resume_)
      refuse_resume(obstacle, CheckpointFolder::newest_in(path_.get()));
    if (!latest && !is_asked_to_resume_) {
      const std::optional<std::filesystem::path> kept = files_->keep_as_earlier_attempt();
      if (kept && !obstacle.empty()) {
        host().warning(fmt::format(
            "the job starts over, and its earlier checkpoints are kept in {}. It cannot be resumed "
            "exactly: {}",
            kept->string(), obstacle));
      }
    }
    if (latest) {
      throw_if_failed(state_->restore(host().abi(), latest->c_str()));
      host().info("resumed from " + latest->string());
      warn_if_diverged(*latest, INT64_MAX);
    }
    if (best_metric && files_->has_best()) {
      throw_if_failed(state_->read_note(files_->best().c_str(), best_metric->c_str(), &best_));
    }
    return latest.has_value();
  }

  void begin_step(const looptap::Position& at) {
    if (!std::exchange(has_stepped_, true)) throw_if_failed(state_->check(host().abi()));
    step_ = at.batch;
    amend_if_outdated(at);
    if (has_saved_for_sigterm_) termination_.reset();  // the loop does not ask should_stop()
    is_in_step_ = true;
    // If an aborted step left best.pt unsaved, those weights are gone, so its metric is forgotten.
    if (std::exchange(best_is_due_, false)) best_ = saved_best_;
    saved_best_ = best_;
  }

  void see_metric(const Event& event) {
    if (event.args().text("name") != best_metric) return;
    has_seen_metric_ = true;
    const double value = event.args().number("value").value_or(NAN);
    const bool is_better = best_mode == "min" ? value < best_ : value > best_;
    if (!std::isfinite(value) || !(is_better || std::isnan(best_))) return;
    best_ = value;
    best_is_due_ = true;
    save_what_is_due(event.position());
  }

  void save_what_is_due(const looptap::Position& at) {
    if (is_in_step_) return;
    const bool is_ending = termination_ && HeldTermination::has_come() && !has_saved_for_sigterm_;
    if (is_ending) termination_->lift_deadline();
    if (std::exchange(best_is_due_, false)) {
      save(files_->best(), at);
    }
    if (std::exchange(is_due_, false) || is_ending) {
      save(files_->at_step(at.batch), at);
      files_->keep_newest(checkpoints_to_keep, last_saved_step_ = at.batch);
      warn_if_diverged(last_saved_, at.batch);
      tell_if_inexact(last_saved_);
    }
    if (is_ending) {
      has_saved_for_sigterm_ = true;
      host().request_stop("SIGTERM came, and the run is saved");
    }
  }

  void save(const std::filesystem::path& file, const looptap::Position& at) {
    host().emit("before_checkpoint");
    is_provisional_ = gap_->note_save(at);
    write(state_->save, file);
    saved_in_gap_.insert(last_saved_ = file);
  }

  /// A resumed run begins at the top of a step, so it needs what the loop did just after the save.
  void amend_if_outdated(const looptap::Position& at) {
    const StepGap::Verdict verdict = gap_->end(at);
    const std::set<std::filesystem::path> files = std::exchange(saved_in_gap_, {});
    const bool was_provisional = std::exchange(is_provisional_, false);
    if (verdict == StepGap::Verdict::has_changed ||
        (verdict == StepGap::Verdict::unchanged && was_provisional)) {
      for (const std::filesystem::path& file : files) write(state_->amend, file);
    }
  }

  void write(decltype(looptap_state::save) function, const std::filesystem::path& file) {
    std::vector<looptap_arg> notes;
    if (best_metric && file == files_->best())
      notes.push_back(looptap::Arg{best_metric->c_str(), best_});
    if (is_provisional_) notes.push_back(looptap::Arg{provisional_note, true});
    const looptap_save_options options{.notes = notes.data(), .note_count = notes.size()};
    throw_if_failed(function(host().abi(), file.c_str(), &options));
    files_->note_saved(file);
  }

  /// At the first save, and not when the job needs it.
  void tell_if_inexact(const std::filesystem::path& file) {
    if (std::exchange(has_checked_resume_, true) || host().run().rank != 0) return;
    const char* reason = state_->check_resume(host().abi(), file.c_str());
    if (reason == nullptr) return;
    const std::string text =
        std::string("a restart will not resume from these checkpoints: ") + reason;
    is_asked_to_resume_ ? host().warning(text) : host().info(text);
  }

  void warn_if_diverged(const std::filesystem::path& file, std::int64_t step) {
    if (has_warned_of_divergence_ || host().run().rank != 0) return;
    double non_finite = NAN;
    throw_if_failed(state_->read_note(file.c_str(), LOOPTAP_NON_FINITE_NOTE, &non_finite));
    if (std::isnan(non_finite)) return;
    has_warned_of_divergence_ = true;
    const auto finite = files_->last_finite(step);
    host().warning(fmt::format(
        "{} has weights that are NaN or infinite; {}", file.string(),
        finite ? finite->filename().string() + " is the last with finite ones, and is kept"
               : "no earlier checkpoint is better"));
  }

  void report_silence() const {
    if (best_metric && !has_seen_metric_ && has_stepped_) {
      host().warning(
          fmt::format("the program has logged no '{}', so there is no new best.pt", *best_metric));
    }
    if (last_saved_.empty() && has_stepped_ && !every) {
      host().warning("nothing was saved; for a loop without epochs, set 'every'");
    }
  }

  looptap::RunPath path_;
  const looptap_state* state_ = nullptr;
  std::uint32_t if_exists_ = LOOPTAP_IF_EXISTS_ERROR;
  std::unique_ptr<CheckpointFolder> files_;
  std::unique_ptr<HeldTermination> termination_;
  std::unique_ptr<StepGap> gap_;
  std::set<std::filesystem::path> saved_in_gap_;
  std::filesystem::path last_saved_;
  std::int64_t step_ = 0;  // the running one, or the last
  std::int64_t last_saved_step_ = -1;
  double best_ = NAN;
  double saved_best_ = NAN;
  bool is_in_step_ = false;
  bool is_due_ = false;
  bool best_is_due_ = false;
  bool has_stepped_ = false;
  bool has_warned_of_divergence_ = false;
  bool is_asked_to_resume_ = false;
  bool has_checked_resume_ = false;
  bool is_provisional_ = false;
  bool has_seen_metric_ = false;
  bool has_saved_for_sigterm_ = false;
};

}  // namespace

LOOPTAP_PLUGIN(Checkpoint, "checkpoint")
