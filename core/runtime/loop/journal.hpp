// The record that every run keeps of all its steps: its metrics, its pace and its
// callbacks' facts, as JSON Lines.
#pragma once

#include <array>
#include <cmath>
#include <looptap/event.hpp>
#include <looptap/plugin/files/append_file.hpp>
#include <looptap/plugin/threads.hpp>
#include <map>
#include <optional>

#include "base/log.hpp"
#include "infer/shares.hpp"
#include "record/clock.hpp"
#include "runtime/loop/load_meter.hpp"
#include "runtime/loop/step_times.hpp"

namespace looptap::runtime {

/// Any thread.
class Journal {
 public:
  /// The steps between two flushes.
  struct Stretch {
    std::int64_t first_step = 0;
    std::int64_t steps = 0;
    double seconds = 0;
    double between_seconds = 0;  // the part of `seconds` that lay between steps
    std::int64_t slowest_step = 0;
    double slowest_seconds = 0;
    infer::Shares<record::Tick> shares{};
    /// The three lowest means of ten steps in a row, in order. A busy machine affects these least.
    std::array<double, 3> quickest{HUGE_VAL, HUGE_VAL, HUGE_VAL};
    std::int64_t first_steps = 0;  // those of `steps` that `shares` leaves out
    record::Tick after_loop = 0;
    std::vector<double> earliest{};  // the times of those that are among the process's first ten
    StepTimes times{};               // of all but first steps
  };
  /// The steps that have just ended: one, unless several were counted at once.
  struct Steps {
    std::int64_t count;
    double seconds;
    double between_seconds;
    /// Without looptap's work, and a rollout or an evaluation before it, which are no stall.
    double own_seconds;
    bool is_first = false;  // of the run, or of a model
  };
  struct Status {
    Position position;
    double steps_per_second = 0;
    double seconds_since_step = 0;
    std::map<std::string, double, std::less<>> metrics;
  };

  /// `suffix` goes between each file's stem and its extension. What it is given waits in memory
  /// until start(), so that a run which fails to start writes nothing.
  Journal(const std::filesystem::path& folder, const std::string& suffix,
          const record::Clock& clock, base::Log& log);

  /// If it `overwrites`, an earlier run's lines go once the first step has shown that this run
  /// starts from step 0. A program that resumes by itself keeps them.
  /// Past `thin_out_after` bytes, it writes seldom, and only each metric's latest value.
  void start(bool overwrites, std::optional<std::int64_t> thin_out_after);
  /// It ignores all that it is given from now on. This takes no lock, so a forked child can call
  /// it.
  void switch_off() { is_off_ = true; }

  void add_metric(std::string_view name, double value, std::int64_t step, record::Tick now);
  /// `fields` are the members of a JSON object, each after a comma.
  void add_fact(const std::string& topic, std::string fields, std::int64_t step);
  /// `position` already counts them.
  void add_steps(const Position& position, const Steps& steps, record::Tick now);
  /// Of the steps that have been added.
  void add_shares(const infer::Shares<record::Tick>& shares);
  /// Of the passes without gradients that followed the last step.
  void add_last_passes(const infer::Shares<record::Tick>& shares);
  /// The steps so far were none, and the next is step 0.
  void start_over();
  void flush(bool writes_all = true);
  /// Flushes only if a fact is waiting.
  void flush_facts();
  Status status();
  /// How many of the lines so far have a stall, as looptap_progress defines it.
  std::uint64_t stalls() const { return stalls_; }

  /// Flushes and switches off. Returns what was lost, or "".
  std::string close();

 private:
  static constexpr int earliest_steps = 10;

  struct Metric {
    const std::string* name;  // a key of latest_
    double value;
    std::int64_t step;
    record::Tick tick;
  };
  struct Fact {
    std::string topic;
    std::string fields;
    std::int64_t step;
    record::Tick tick;
  };
  struct File {
    explicit File(std::filesystem::path path) : file(std::move(path), AppendFile::Content::lines) {}

    AppendFile file;
    std::string unwritten;  // kept while the disk is full
  };
  [[gnu::noinline]] void look_up(std::string_view name);
  [[gnu::noinline]] void grow_metrics();
  [[gnu::noinline]] void add_early(const Steps& steps);
  void add_to_block(const Steps& steps);
  void flush_if_due();
  static std::string lines_of(const std::vector<Metric>& metrics, const record::TickMap& times);
  void write_facts(const std::vector<Fact>& facts, const record::TickMap& times);
  void append(File& file, const std::string& lines);
  std::string line_of(const Stretch& stretch, const std::optional<formats::Load>& load,
                      double seconds_per_tick);

  const std::filesystem::path folder_;
  const std::string suffix_;
  const record::Clock& clock_;
  base::Log& log_;
  std::atomic<bool> is_off_{false};
  std::atomic<std::uint64_t> stalls_{0};

  std::mutex mutex_;
  std::vector<Metric> metrics_;
  std::vector<Fact> facts_;
  bool is_ending_ = false;  // and has facts for the report, so it overwrites even without a step
  Stretch stretch_;
  std::int64_t previous_steps_ = 0;  // of the last line
  double previous_seconds_ = 0;
  int earliest_left_ = earliest_steps;
  record::Tick without_gradients_ = 0;  // in all steps
  std::atomic<record::Tick> started_over_at_{0};
  std::int64_t block_steps_ = 0;
  double block_seconds_ = 0;
  Position position_;
  pid_t loop_thread_ = 0;
  record::Tick last_step_ = record::now();
  std::map<std::string, double, std::less<>> latest_;
  decltype(latest_)::iterator last_logged_ = latest_.end();
  std::int64_t dropped_ = 0;

  std::mutex files_mutex_;
  File metrics_file_;
  File steps_file_;
  std::map<std::string, File> topic_files_;
  LoadMeter load_meter_;
  bool may_overwrite_ = false;  // it is not known yet where the run starts
  bool has_overwritten_ = false;
  bool has_written_steps_ = false;
  std::atomic<std::int64_t> bytes_until_thin_{INT64_MAX};
  int ticks_since_flush_ = 0;  // for the ticker's thread
  std::string failure_;
  bool has_lost_lines_ = false;
  std::unique_ptr<Ticker> ticker_;
};

}  // namespace looptap::runtime
