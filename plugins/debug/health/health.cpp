// Records the facts on gradients, skipped updates and cores, in health.json.
#include <looptap/plugin/files.hpp>
#include <looptap/plugin/threads.hpp>

#include "debug/health/core_meter.hpp"
#include "debug/health/gradient_log.hpp"
#include "support/debug/step_gradients.hpp"
#include "support/system/thread_id.hpp"

namespace {

using namespace looptap;
using namespace looptap::plugins;

struct HealthMonitor : GradientCallback {
  std::optional<std::int64_t> gradients_every;

  static void describe(looptap::Spec<HealthMonitor>& spec) {
    spec.summary(
        "Records what the rules need to find bad gradients, dead units and a lack of cores.");
    spec.option(
            "gradients_every", &HealthMonitor::gradients_every,
            "The most updates between two samples of the gradients, each of which waits for an "
            "accelerator; 0 to leave the gradients alone. If null, the gaps grow to 200, and then "
            "each sample waits for a full step.")
        .min(0);
  }

  void start() override {
    gradients_.emplace(tensors(), longest_gap());
    take_full_steps_only();
    if (longest_gap() > 0) follow_gradients();
    on("update_skipped", [this](const Event& event) { count_skip(event); });
    on("batch_start", [this](const Event& event) {
      step_ = event.position().batch;
      count_steps(event.position().batch + 1);
      if (steps_ >= 2 && !meter_) begin_saving();  // the first loads libraries and starts threads
    });
    on("new_model", [this](const Event& event) {
      const std::scoped_lock lock(mutex_);
      // A loop that makes a model every few steps would have only full ones.
      if (steps_ - std::exchange(model_made_at_, steps_.load()) >= 100) model_began_at_ = steps_;
      if (gradients_) gradients_->retire(std::string(event.args().text("name").value_or("")));
    });
    on("calls_forgotten", [this](const Event&) {
      steps_ = counted_until_ = next_sample_ = model_made_at_ = model_began_at_ = 0;
    });
    on("fit_end", [this](const Event& event) { count_steps(event.position().batch); });
  }

  void close() override {
    ticker_.reset();
    measure_cores();
    if (steps_ > 0) save(gather());
  }

 private:
  std::int64_t longest_gap() const { return gradients_every.value_or(200); }

  /// Light steps count too.
  void count_steps(std::int64_t end) {
    const std::int64_t before = std::exchange(counted_until_, end);
    steps_ += before >= 0 && end >= before ? end - before : 1;
  }

  std::int64_t gap(const GradientLog& log) const {
    return log.wants_next_step() ? 1 : log.gap_after(steps_ - model_began_at_);
  }
  void request_sample(std::int64_t gap) const {
    if (gradients_every || gap < longest_gap()) host().request_full_step(step_ + gap);
  }

  void on_first_update() override {
    const std::scoped_lock lock(mutex_);
    if (gradients_) gradients_->clear();
  }
  void on_update(const Parameters& group, std::string_view optimizer) override {
    const std::scoped_lock lock(mutex_);
    if (gradients_ && gradients_->add(group, optimizer, step_, false))
      request_sample(gap(*gradients_));
  }
  /// Not in the first step, after which it is usually clear that there is an optimizer.
  bool wants_backward() override { return steps_ > 1 && steps_ >= next_sample_; }
  void on_backward(const Parameters& all) override {
    const std::scoped_lock lock(mutex_);
    if (!gradients_) return;
    gradients_->add(all, "", step_, true);
    next_sample_ = steps_ + gap(*gradients_);
    request_sample(gap(*gradients_));
  }

  void count_skip(const Event& event) {
    const auto number = [&](const char* name) {
      return static_cast<std::int64_t>(event.args().number(name).value_or(0));
    };
    const std::scoped_lock lock(mutex_);
    const std::int64_t in_a_row = number("in_a_row");
    std::int64_t& first_step = first_skips_[number("optimizer")];
    if (in_a_row == 1) first_step = step_;
    ++skipped_.count;
    if (in_a_row < skipped_.in_a_row) return;
    // Steps that only add up gradients may come before the first update.
    const bool is_from_start = first_step - event.position().first_batch < 64;
    skipped_ = {skipped_.count, 0, in_a_row, first_step, step_, true, is_from_start};
    steps_at_skip_ = steps_;
  }

  void begin_saving() {
    meter_.emplace(this_thread_id());
    ticker_.emplace("health", std::chrono::seconds(1), [this] {
      try {
        measure_cores();
        save(gather());
      } catch (const std::exception& error) {
        if (!std::exchange(has_failed_, true)) host().warning(error.what());
      }
      // Often at first, so that the rules can name a mistake early.
      return std::chrono::seconds(std::min<std::int64_t>(++ticks_, 10));
    });
  }

  // ---- On the ticker's thread, and after it has ended ----

  void measure_cores() {
    if (const std::optional<CoreUse> use = meter_ ? meter_->read() : std::nullopt) cpu_ = *use;
  }

  Health gather() {
    const std::scoped_lock lock(mutex_);
    skipped_.steps = steps_;
    const std::int64_t steps_per_update = (skipped_.last_step - skipped_.first_step) /
                                          std::max<std::int64_t>(skipped_.in_a_row - 1, 1);
    skipped_.is_ongoing = skipped_.count > 0 && steps_ - steps_at_skip_ <= steps_per_update;
    return {gradients_ ? gradients_->parameters() : std::vector<ParameterHealth>(), cpu_, skipped_};
  }

  void save(const Health& health) const {
    const looptap::RunInfo& run = host().run();
    if (run.has_files == 0) return;
    const auto text_of = [](const nlohmann::json& value) {
      return value.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
    };
    // One parameter at a time, since a tree of thousands takes ten times the room of its text.
    std::string text = R"({"parameters":[)";
    for (const ParameterHealth& each : health.parameters)
      text += (text.ends_with('[') ? "" : ",") + text_of(each);
    const nlohmann::json rest{{"version", 1},
                              {"started", static_cast<double>(run.start_ns) / 1e9},
                              {"cpu", health.cpu},
                              {"skipped", health.skipped}};
    looptap::write_atomically(
        std::filesystem::path(run.folder) / ("health" + looptap::rank_suffix(run.rank) + ".json"),
        text + "]," + text_of(rest).substr(1) + "\n");
  }

  // For the loop's thread.
  std::int64_t step_ = 0;
  std::int64_t next_sample_ = 0;
  std::int64_t model_made_at_ = 0;
  std::int64_t model_began_at_ = 0;  // from where the gaps between samples grow
  std::int64_t counted_until_ = -1;
  std::atomic<std::int64_t> steps_{0};

  std::mutex mutex_;
  std::optional<GradientLog> gradients_;
  SkippedUpdates skipped_;
  std::map<std::int64_t, std::int64_t> first_skips_;  // the step of each optimizer's latest run
  std::int64_t steps_at_skip_ = 0;

  std::optional<CoreMeter> meter_;
  CoreUse cpu_;
  bool has_failed_ = false;
  std::int64_t ticks_ = 0;
  std::optional<looptap::Ticker> ticker_;
};

}  // namespace

LOOPTAP_PLUGIN(HealthMonitor, "health")
