// Decides when to save, and which checkpoint to resume from. The host does the saving.
#include <fmt/format.h>

#include <cmath>
#include <looptap/plugin/files.hpp>
#include <memory>
#include <utility>

#include "tracking/checkpoint/checkpoint_folder.hpp"
#include "tracking/checkpoint/termination.hpp"

namespace {

using looptap::Event;
using looptap::throw_if_failed;
using namespace looptap::plugins;

struct Checkpoint : looptap::Callback {
  std::string folder = "{run_name}";
  std::optional<std::int64_t> every;
  std::optional<std::int64_t> every_epochs;
  std::int64_t checkpoints_to_keep = 1;
  std::optional<std::string> best_metric;
  std::string best_mode = "min";
  bool save_on_sigterm = false;
  double sigterm_deadline_seconds = 300;
  bool overwrite = false;

  static void describe(looptap::Spec<Checkpoint>& spec) {
    spec.summary("Saves all that the program watches, and resumes from it with if_exists: resume.");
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
    if (const std::string_view language = host().run().language; language != "C++") {
      return host().warning(fmt::format(
          "nothing will be saved or resumed here: a {} job does that with its own framework, as "
          "with torch.save",
          language));
    }
    state_ = &host().extension<looptap_state>(LOOPTAP_STATE);
    if_exists_ = overwrite ? std::uint32_t{LOOPTAP_IF_EXISTS_OVERWRITE} : host().run().if_exists;
    files_ = std::make_unique<CheckpointFolder>(path_.get(), if_exists_, host());
    if (save_on_sigterm)
      termination_ = std::make_unique<HeldTermination>(
          host(), std::chrono::duration<double>(sigterm_deadline_seconds));

    on("before_loop", [this](const Event&) { resume(); });
    on("batch_start", [this](const Event&) { begin_step(); });
    on("batch_aborted", [this](const Event&) { is_in_step_ = false; });
    on("batch_checkpoint", [this](const Event& event) {
      is_in_step_ = false;
      is_due_ = is_due_ || (every && event.position().batch % *every == 0);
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
  void resume() {
    if (if_exists_ != LOOPTAP_IF_EXISTS_RESUME) return;
    if (const auto latest = files_->choose_latest()) {
      throw_if_failed(state_->restore(host().abi(), latest->c_str()));
      host().info("resumed from " + latest->string());
      warn_if_diverged(*latest, INT64_MAX);
    }
    if (best_metric && files_->has_best()) {
      throw_if_failed(state_->read_note(files_->best().c_str(), best_metric->c_str(), &best_));
    }
  }

  void begin_step() {
    if (!std::exchange(has_stepped_, true)) throw_if_failed(state_->check(host().abi()));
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
      const looptap::Arg note{best_metric ? best_metric->c_str() : "", best_};
      save(files_->best(), {.notes = &note, .note_count = best_metric ? 1U : 0U});
    }
    if (std::exchange(is_due_, false) || is_ending) {
      save(files_->at_step(at.batch), {});
      files_->keep_newest(checkpoints_to_keep, last_saved_step_ = at.batch);
      warn_if_diverged(last_saved_, at.batch);
    }
    if (is_ending) {
      has_saved_for_sigterm_ = true;
      host().request_stop("SIGTERM came, and the run is saved");
    }
  }

  void save(const std::filesystem::path& file, const looptap_save_options& options) {
    host().emit("before_checkpoint");
    throw_if_failed(state_->save(host().abi(), file.c_str(), &options));
    files_->note_saved(file);
    last_saved_ = file;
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
  std::filesystem::path last_saved_;
  std::int64_t last_saved_step_ = -1;
  double best_ = NAN;
  double saved_best_ = NAN;
  bool is_in_step_ = false;
  bool is_due_ = false;
  bool best_is_due_ = false;
  bool has_stepped_ = false;
  bool has_warned_of_divergence_ = false;
  bool has_seen_metric_ = false;
  bool has_saved_for_sigterm_ = false;
};

}  // namespace

LOOPTAP_PLUGIN(Checkpoint, "checkpoint")
