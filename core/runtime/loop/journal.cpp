#include "runtime/loop/journal.hpp"

#include <fmt/format.h>

#include <looptap/plugin/json.hpp>

namespace looptap::runtime {
namespace {

constexpr std::chrono::milliseconds journal_interval{500};
constexpr std::size_t metrics_worth_a_flush = 20'000;
constexpr std::size_t most_waiting_metrics = 1'000'000;
constexpr std::size_t most_unwritten_bytes = 64 << 20;
constexpr std::size_t most_metric_names = 100'000;

}  // namespace

Journal::Journal(const std::filesystem::path& folder, const std::string& suffix,
                 const record::Clock& clock, base::Log& log)
    : clock_(clock),
      log_(log),
      metrics_file_{{folder / ("metrics" + suffix + ".jsonl"), AppendFile::Content::lines}},
      steps_file_{{folder / ("steps" + suffix + ".jsonl"), AppendFile::Content::lines}} {}

void Journal::start(bool overwrites) {
  may_overwrite_ = overwrites;
  const std::scoped_lock lock(mutex_);
  ticker_ = std::make_unique<Ticker>("journal", journal_interval, [this] { flush(); });
}

void Journal::add_metric(std::string_view name, double value, std::int64_t step) {
  if (is_off_.load(std::memory_order_relaxed)) return;
  const std::scoped_lock lock(mutex_);
  auto latest = latest_.find(name);
  if (latest == latest_.end() && latest_.size() < most_metric_names)
    latest = latest_.emplace(name, 0).first;
  if (latest == latest_.end() || metrics_.size() >= most_waiting_metrics) {
    ++dropped_;
    return;
  }
  latest->second = value;
  metrics_.push_back({&latest->first, value, step, record::now()});
  if (metrics_.size() == metrics_worth_a_flush && ticker_) ticker_->hurry();
}

void Journal::add_step(const Position& position, double between_seconds) {
  if (is_off_.load(std::memory_order_relaxed)) return;
  const std::scoped_lock lock(mutex_);
  position_ = position;
  last_step_ = record::now();
  if (stretch_.steps++ == 0) stretch_.first_step = position.batch - 1;
  stretch_.seconds += position.batch_wct;
  stretch_.between_seconds += between_seconds;
  if (position.batch_wct < stretch_.slowest_seconds) return;
  stretch_.slowest_seconds = position.batch_wct;
  stretch_.slowest_step = position.batch - 1;
}

void Journal::flush() {
  const std::scoped_lock files_lock(files_mutex_);
  std::vector<Metric> metrics;
  std::unique_lock lock(mutex_);
  if (may_overwrite_ && stretch_.steps == 0 && (!is_off_ || metrics_.empty())) return;
  metrics.reserve(
      std::min(metrics_.size(), metrics_worth_a_flush));  // spares the loop from growing it
  metrics.swap(metrics_);
  const Stretch stretch = std::exchange(stretch_, {});
  if (stretch.steps > 0) previous_stretch_ = stretch;
  lock.unlock();
  if (std::exchange(may_overwrite_, false) && stretch.first_step == 0) {
    std::error_code missing;
    for (const File* old : {&metrics_file_, &steps_file_})
      std::filesystem::remove(old->file.path(), missing);
  }

  const record::TickMap times = clock_.map_at(record::now());
  std::string lines;
  for (const Metric& metric : metrics) {
    const std::int64_t ms = times.to_ns(metric.tick) / 1'000'000;
    fmt::format_to(std::back_inserter(lines), R"({{"step":{},"time":{}.{:03},"name":)", metric.step,
                   ms / 1000, ms % 1000);
    append_json_string(lines, *metric.name);
    lines += ",\"value\":";
    append_json_float(lines, metric.value);
    lines += "}\n";
  }
  append(metrics_file_, lines);
  append(steps_file_, stretch.steps > 0 ? line_of(stretch) : "");
}

std::string Journal::line_of(const Stretch& stretch) {
  std::string line =
      fmt::format(R"({{"first_step":{},"steps":{},"seconds":{:.9g},"between_seconds":{:.9g},)"
                  R"("slowest_step":{},"slowest_seconds":{:.9g})",
                  stretch.first_step, stretch.steps, stretch.seconds, stretch.between_seconds,
                  stretch.slowest_step, stretch.slowest_seconds);
  if (!std::exchange(has_written_steps_, true)) {
    const std::int64_t ms = clock_.start_ns() / 1'000'000;
    line += fmt::format(R"(,"started":{}.{:03})", ms / 1000, ms % 1000);
  }
  return line + "}\n";
}

void Journal::append(File& file, const std::string& lines) {
  if (file.unwritten.size() < most_unwritten_bytes) {
    file.unwritten += lines;
  } else {
    has_lost_lines_ = true;
  }
  try {
    file.file.append(file.unwritten);
    std::string().swap(file.unwritten);  // frees its memory too
  } catch (const std::system_error& error) {
    if (failure_.empty()) log_.write(LOOPTAP_LOG_ERROR, failure_ = error.what());
  }
}

Journal::Status Journal::status() {
  const std::scoped_lock lock(mutex_);
  const double seconds = stretch_.seconds + previous_stretch_.seconds;
  const auto steps = static_cast<double>(stretch_.steps + previous_stretch_.steps);
  const record::Tick now = record::now();
  return {position_, seconds > 0 ? steps / seconds : 0,
          static_cast<double>(clock_.map_at(now).length_ns(now - last_step_)) * 1e-9, latest_};
}

std::string Journal::close() {
  switch_off();
  std::unique_lock lock(mutex_);
  const std::int64_t dropped = dropped_;
  const auto ticker = std::move(ticker_);
  lock.unlock();
  flush();
  const std::scoped_lock files_lock(files_mutex_);
  if (has_lost_lines_ || !metrics_file_.unwritten.empty() || !steps_file_.unwritten.empty())
    return "some metrics or step times were lost: " + failure_;
  return dropped > 0 ? fmt::format("{} metrics were too many to write", dropped) : "";
}

}  // namespace looptap::runtime
