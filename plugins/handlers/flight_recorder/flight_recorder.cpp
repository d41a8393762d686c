// Keeps the last steps in memory, and writes them when something happens.
#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <looptap/plugin/files.hpp>
#include <looptap/plugin/text.hpp>
#include <looptap/plugin/traces/durations.hpp>
#include <memory>

#include "handlers/flight_recorder/recordings.hpp"
#include "support/numbers/median.hpp"

namespace {

using namespace looptap;
using namespace looptap::plugins;
using looptap::Record;
using looptap::show_time;

constexpr std::size_t steps_in_median = 101;
constexpr std::size_t steps_before_judging = 10;

struct FlightRecorder : looptap::TraceHandler {
  std::string folder = "{run_name}/flight";
  std::int64_t steps = 50;
  std::int64_t max_memory = 64 << 20;
  double slow_factor = 4;
  double min_excess_ms = 20;
  double cool_down_seconds = 60;
  std::int64_t max_files = 20;

  static void describe(looptap::Spec<FlightRecorder>& spec) {
    spec.summary(
        "Keeps the last steps, for a slow step, a NaN, an exception, a crash or a request.");
    spec.writes_files();
    spec.needs(LOOPTAP_FLIGHT);
    spec.default_schedule("{always: {save_every: 0}}");
    spec.option("folder", &FlightRecorder::folder, "Where the files go, under output_dir.");
    spec.option("steps", &FlightRecorder::steps,
                "How many to keep, up to the one that something happens in.")
        .min(1);
    spec.option("max_memory", &FlightRecorder::max_memory,
                "For their records. Past it, fewer are kept.")
        .bytes()
        .min(65536);
    spec.option("slow_factor", &FlightRecorder::slow_factor,
                "A step is slow at this many times the median of the last 101.")
        .min(1);
    spec.option("min_excess_ms", &FlightRecorder::min_excess_ms,
                "It must also be this much longer than the median.")
        .min(0);
    spec.option("cool_down_seconds", &FlightRecorder::cool_down_seconds,
                "The least time between two files for one reason, unless a step is half again as "
                "slow as the last.")
        .min(0)
        .max(1e9);
    spec.option("max_files", &FlightRecorder::max_files,
                "Past this many, a worse incident replaces the mildest.")
        .min(1);
    spec.command("flight", &FlightRecorder::write_now,
                 "Writes the last steps, and prints the path.");
  }

  void check() override { path_ = {host(), "folder", folder}; }

  void start() override {
    recent_ = std::make_unique<RecentSteps>(steps, max_memory);
    recordings_ = std::make_unique<Recordings>(
        path_.get(),
        Recordings::Limits{std::chrono::duration<double>(cool_down_seconds),
                           static_cast<std::size_t>(max_files)},
        host());
    host().extension<looptap_flight>(LOOPTAP_FLIGHT).keep(host().abi(), steps);
  }

  void on_window_open(const looptap::Window& window) override {
    window_ = window;
    if (window.position->first_batch == 0) recordings_->remove_overwritten();
    if (window.first_batch <= latest_step_) recent_->clear();
  }

  void on_records(const looptap::Records& records) override {
    for (const Record record : records) {
      if (record.is_clipped() || holds_steps(record)) continue;
      recent_->add(record,
                   open_.empty() ? record.batch() : std::min(open_.begin()->first, record.batch()));
      note(record);
      // A step's wait for data is recorded after the step itself, so a step is judged only when the
      // next has ended.
      if (record.is_step()) judge_before(record.batch());
    }
  }

  void on_window_close(const looptap::Window& /*window*/) override { judge_before(INT64_MAX); }

  void close() override {
    if (recordings_->skipped() == 0) return;
    host().info(
        fmt::format("{} more incidents were not written, because of cool_down_seconds or max_files",
                    recordings_->skipped()));
  }

 private:
  void write_now(const looptap::CommandRequest& request) {
    looptap::RecordStore open;
    const auto add = [](void* store, const looptap_record* span) {
      if (!holds_steps(Record(*span)))
        static_cast<looptap::RecordStore*>(store)->add(as_unfinished(*span));
    };
    host().extension<looptap_flight>(LOOPTAP_FLIGHT).open_spans(host().abi(), add, &open);
    if (latest_step_ < 0 && open.records().empty())
      throw std::runtime_error("it has not recorded a step yet");
    const std::int64_t step = std::max(latest_step_, window_.first_batch);
    const Incident incident{"request", fmt::format("step {} was asked for", step), step};
    request.answer(
        {{"path", recordings_->save(incident, *recent_, window_, open.records()).string()}});
  }

  struct OpenStep {
    std::int64_t ns = 0;
    std::int64_t end_ns = 0;
    bool has_ended = false;
    std::string reason;
    std::string message;
  };

  void note(const Record& record) {
    const auto blame = [&](const char* reason, const char* what) {
      OpenStep& step = open_[record.batch()];
      if (step.reason.empty()) step.reason = reason;
      step.end_ns = record.end_ns();
      step.message += fmt::format(
          "{}{}", step.message.empty() ? fmt::format("step {} ", record.batch()) : ", and ", what);
    };
    if (record.is_instant() && record.name() == "nan" && record.category() == "fault")
      blame("nan", "made a NaN or an infinity");
    if (!record.is_span() || record.thread() != window_.loop_thread) return;
    if (record.is_step() && record.args().number("aborted"))
      blame("exception", "was left by an exception or by exit()");
    // Evaluation may run inside a step, and is no stall.
    const bool is_evaluation =
        record.name() == "event/eval_all" || record.name() == "event/predict";
    if (is_evaluation) evaluation_ = {record.begin_ns(), record.duration_ns()};
    const bool is_before_step =
        record.name() == "event/dataloader" || record.name() == "event/between_steps";
    if (!record.is_step() && !is_before_step) return;
    OpenStep& step = open_[record.batch()];
    step.ns +=
        record.duration_ns() -
        (record.is_step() && evaluation_.first >= record.begin_ns() ? evaluation_.second : 0);
    // One span may stand for several steps, which were counted late.
    step.has_ended = step.has_ended || (record.is_step() && !record.args().number("steps"));
    if (!record.is_step()) return;
    step.end_ns = record.end_ns();
    latest_step_ = record.batch();
  }

  void judge_before(std::int64_t step) {
    for (; !open_.empty() && open_.begin()->first < step; open_.erase(open_.begin())) {
      const auto& [batch, open] = *open_.begin();
      recent_->trim(batch);
      if (!open.reason.empty()) {
        recordings_->consider({open.reason, open.message, batch, open.end_ns}, *recent_, window_);
      } else if (open.has_ended) {
        judge_time(batch, static_cast<double>(open.ns), open.end_ns);
      }
    }
  }

  void judge_time(std::int64_t batch, double ns, std::int64_t end_ns) {
    if (times_.size() >= steps_before_judging && ns > min_excess_ms * 1e6) {
      const double median = std::max(looptap::median_of({times_.begin(), times_.end()}), 1.0);
      if (ns >= std::max(slow_factor * median, median + (min_excess_ms * 1e6))) {
        recordings_->consider({"slow_step",
                               fmt::format("step {} took {}, against a median of {}", batch,
                                           show_time(ns), show_time(median)),
                               batch, end_ns, ns / median},
                              *recent_, window_);
      }
    }
    times_.push_back(ns);
    if (times_.size() > steps_in_median) times_.pop_front();
  }

  looptap::RunPath path_;
  std::unique_ptr<RecentSteps> recent_;
  std::unique_ptr<Recordings> recordings_;
  looptap::Window window_{};
  std::map<std::int64_t, OpenStep> open_;  // those that are not judged yet
  std::deque<double> times_;
  std::pair<std::int64_t, std::int64_t> evaluation_{};  // the last one's start and length
  std::int64_t latest_step_ = -1;
};

}  // namespace

LOOPTAP_PLUGIN(FlightRecorder, "flight_recorder")
