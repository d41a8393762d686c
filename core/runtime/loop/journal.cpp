#include "runtime/loop/journal.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <looptap/plugin/json.hpp>
#include <set>

#include "support/system/thread_id.hpp"

namespace looptap::runtime {
namespace {

constexpr std::chrono::milliseconds journal_interval{500};
constexpr int intervals_when_thin = 20;
constexpr std::size_t metrics_worth_a_flush = 20'000;
constexpr std::size_t most_waiting_metrics = 1'000'000;
constexpr std::size_t most_unwritten_bytes = 64 << 20;
constexpr std::size_t most_metric_names = 100'000;

bool has_stall(const Journal::Stretch& stretch, const formats::Load& load) {
  constexpr double factor = 5;
  constexpr double shortest = 0.01;
  const double mean = (stretch.seconds - stretch.slowest_seconds) /
                      static_cast<double>(std::max<std::int64_t>(stretch.steps - 1, 1));
  // Where the cores are contended, the waits are spread over the steps, and explain none of them.
  const double waited = load.waiting < 0.1 ? load.waiting * stretch.seconds : 0;
  return stretch.slowest_seconds - waited >= std::max(factor * mean, shortest);
}

}  // namespace

Journal::Journal(const std::filesystem::path& folder, const std::string& suffix,
                 const record::Clock& clock, base::Log& log)
    : folder_(folder),
      suffix_(suffix),
      clock_(clock),
      log_(log),
      metrics_file_(folder / ("metrics" + suffix + ".jsonl")),
      steps_file_(folder / ("steps" + suffix + ".jsonl")) {}

void Journal::start(bool overwrites, std::optional<std::int64_t> thin_out_after) {
  bytes_until_thin_ = thin_out_after.value_or(INT64_MAX);
  may_overwrite_ = overwrites;
  load_meter_.read(0);
  const std::scoped_lock lock(mutex_);
  ticker_ = std::make_unique<Ticker>("journal", journal_interval, [this] { flush_if_due(); });
}

void Journal::add_metric(std::string_view name, double value, std::int64_t step, record::Tick now) {
  if (is_off_.load(std::memory_order_relaxed)) return;
  const std::scoped_lock lock(mutex_);
  if (last_logged_ == latest_.end() || last_logged_->first != name) look_up(name);
  if (metrics_.size() == metrics_.capacity()) grow_metrics();
  if (last_logged_ == latest_.end() || metrics_.size() == metrics_.capacity()) {
    ++dropped_;
    return;
  }
  last_logged_->second = value;
  metrics_.push_back({&last_logged_->first, value, step, now});
}

void Journal::look_up(std::string_view name) {
  last_logged_ = latest_.find(name);
  if (last_logged_ == latest_.end() && latest_.size() < most_metric_names)
    last_logged_ = latest_.emplace(name, 0).first;
}

void Journal::grow_metrics() {
  if (metrics_.size() >= metrics_worth_a_flush && ticker_ && bytes_until_thin_ > 0)
    ticker_->hurry();
  metrics_.reserve(std::min((2 * metrics_.size()) + 16, most_waiting_metrics));
}

void Journal::add_fact(const std::string& topic, std::string fields, std::int64_t step) {
  if (is_off_.load(std::memory_order_relaxed)) return;
  const std::scoped_lock lock(mutex_);
  if (facts_.size() >= most_waiting_metrics) {
    ++dropped_;
    return;
  }
  facts_.push_back({topic, std::move(fields), step, record::now()});
}

void Journal::add_steps(const Position& position, const Steps& steps, record::Tick now) {
  if (is_off_.load(std::memory_order_relaxed)) return;
  const std::scoped_lock lock(mutex_);
  position_ = position;
  last_step_ = now;
  if (stretch_.steps == 0) {
    stretch_.first_step = position.batch - steps.count;
    loop_thread_ = this_thread_id();
  }
  stretch_.steps += steps.count;
  stretch_.seconds += steps.seconds;
  stretch_.between_seconds += steps.between_seconds;
  add_to_block(steps);
  if (steps.is_first || earliest_left_ > 0) add_early(steps);
  if (!steps.is_first) stretch_.times.add(steps.own_seconds);
  if (steps.is_first && stretch_.first_step + stretch_.steps > steps.count) return;
  if (steps.own_seconds < stretch_.slowest_seconds) return;
  stretch_.slowest_seconds = steps.own_seconds;
  stretch_.slowest_step = position.batch - 1;
}

void Journal::add_early(const Steps& steps) {
  if (steps.is_first) stretch_.first_steps += steps.count;
  if (earliest_left_ > 0) stretch_.earliest.push_back(steps.own_seconds);
  earliest_left_ = std::max(earliest_left_ - 1, 0);
}

void Journal::add_to_block(const Steps& steps) {
  constexpr std::int64_t steps_in_block = 10;
  block_seconds_ += steps.seconds;
  block_steps_ += steps.count;
  if (block_steps_ < steps_in_block) return;
  double mean =
      std::exchange(block_seconds_, 0) / static_cast<double>(std::exchange(block_steps_, 0));
  for (double& each : stretch_.quickest) {
    if (mean < each) std::swap(mean, each);
  }
}

void Journal::add_shares(const infer::Shares<record::Tick>& shares) {
  const std::scoped_lock lock(mutex_);
  if (is_off_ || position_.batch == 0) return;
  if (stretch_.steps == 0) stretch_.first_step = position_.batch;
  stretch_.shares += shares;
  without_gradients_ += shares[infer::Share::eval] + shares[infer::Share::inference];
}

void Journal::add_last_passes(const infer::Shares<record::Tick>& shares) {
  std::unique_lock lock(mutex_);
  // A loop that evaluates after each epoch does so after its last one too.
  if (2 * without_gradients_ >= shares.total()) return lock.unlock(), add_shares(shares);
  if (is_off_ || position_.batch == 0) return;
  if (stretch_.steps == 0) stretch_.first_step = position_.batch;
  stretch_.after_loop = shares.total();
}

void Journal::start_over() {
  const std::scoped_lock lock(files_mutex_, mutex_);
  stretch_ = {};
  position_ = {};
  block_steps_ = 0;
  block_seconds_ = 0;
  without_gradients_ = 0;
  earliest_left_ = earliest_steps;
  started_over_at_ = record::now();
}

void Journal::flush_if_due() {
  if (bytes_until_thin_ <= 0 && ++ticks_since_flush_ < intervals_when_thin) return;
  ticks_since_flush_ = 0;
  flush(false);
}

void Journal::flush_facts() {
  std::unique_lock lock(mutex_);
  const bool has_facts = is_ending_ = !facts_.empty();
  lock.unlock();
  if (has_facts) flush();
}

void Journal::flush(bool writes_all) {
  const std::scoped_lock files_lock(files_mutex_);
  std::vector<Metric> metrics;
  std::unique_lock lock(mutex_);
  const pid_t loop_thread = loop_thread_;
  if (may_overwrite_ && stretch_.steps == 0 && !is_ending_ &&
      (!is_off_ || (metrics_.empty() && facts_.empty()))) {
    lock.unlock();
    if (!is_off_) load_meter_.read(loop_thread);  // so that the first line leaves out the start
    return;
  }
  metrics.reserve(
      std::min(metrics_.size() * 5 / 4, metrics_worth_a_flush));  // spares the loop from growing it
  metrics.swap(metrics_);
  const std::vector<Fact> facts = std::exchange(facts_, {});
  // Shares that have come just after their steps wait for the next line.
  const Stretch stretch =
      writes_all || stretch_.steps > 0 ? std::exchange(stretch_, {}) : Stretch();
  if (stretch.steps > 0)
    std::tie(previous_steps_, previous_seconds_) = std::pair(stretch.steps, stretch.seconds);
  lock.unlock();
  if (bytes_until_thin_ <= 0) {
    std::set<const std::string*> names;
    const auto is_replaced = [&](const Metric& each) { return !names.insert(each.name).second; };
    metrics.erase(metrics.begin(),
                  std::remove_if(metrics.rbegin(), metrics.rend(), is_replaced).base());
  }
  if (std::exchange(may_overwrite_, false) && stretch.first_step == 0) {
    has_overwritten_ = true;
    std::error_code missing;
    for (const File* old : {&metrics_file_, &steps_file_})
      std::filesystem::remove(old->file.path(), missing);
  }

  const record::TickMap times = clock_.map_at(record::now());
  append(metrics_file_, lines_of(metrics, times));
  write_facts(facts, times);
  // A reading covers all ticks since the last step, as a long step or an evaluation does.
  std::optional<formats::Load> load;
  if (stretch.steps > 0 || (loop_thread == 0 && !is_off_)) load = load_meter_.read(loop_thread);
  if (record::is_clock_replaced()) load.emplace();  // a test's clock moves only in its pauses
  if (has_stall(stretch, load.value_or(formats::Load()))) ++stalls_;
  append(steps_file_, stretch.steps > 0 || stretch.shares.total() + stretch.after_loop > 0
                          ? line_of(stretch, load, times.ns_per_tick * 1e-9)
                          : "");
}

/// A quick loop logs thousands a second, so this uses no format string.
std::string Journal::lines_of(const std::vector<Metric>& metrics, const record::TickMap& times) {
  std::string lines;
  lines.reserve(80 * metrics.size());
  const std::string* name = nullptr;
  std::int64_t time = -1;
  std::string middle;
  for (const Metric& metric : metrics) {
    const std::int64_t ms = times.to_ns(metric.tick) / 1'000'000;
    if (ms != time || metric.name != name) {
      time = ms;
      name = metric.name;
      detail::append_microseconds(middle = R"(,"time":)", ms);  // it divides by 1,000
      append_json_string(middle += R"(,"name":)", *metric.name);
      middle += R"(,"value":)";
    }
    detail::append_number(lines += R"({"step":)", metric.step);
    append_json_float(lines += middle, metric.value);
    lines += "}\n";
  }
  return lines;
}

void Journal::write_facts(const std::vector<Fact>& facts, const record::TickMap& times) {
  std::map<std::string, std::string> lines;
  for (const Fact& fact : facts) {
    const std::int64_t ms = times.to_ns(fact.tick) / 1'000'000;
    lines[fact.topic] += fmt::format(R"({{"step":{},"time":{}.{:03}{}}})", fact.step, ms / 1000,
                                     ms % 1000, fact.fields) +
                         "\n";
  }
  for (const auto& [topic, text] : lines) {
    const std::filesystem::path path = folder_ / (topic + suffix_ + ".jsonl");
    const bool is_new = topic_files_.try_emplace(topic, path).second;
    if (std::error_code missing; is_new && has_overwritten_) std::filesystem::remove(path, missing);
  }
  for (auto& [topic, file] : topic_files_) append(file, lines[topic]);
}

std::string Journal::line_of(const Stretch& stretch, const std::optional<formats::Load>& load,
                             double seconds_per_tick) {
  std::string line =
      fmt::format(R"({{"first_step":{},"steps":{},"seconds":{:.9g},"between_seconds":{:.9g},)"
                  R"("slowest_step":{},"slowest_seconds":{:.9g})",
                  stretch.first_step, stretch.steps, stretch.seconds, stretch.between_seconds,
                  stretch.slowest_step, stretch.slowest_seconds);
  std::string shares;
  for (std::size_t i = 0; i < infer::share_names.size(); ++i) {
    if (const record::Tick ticks = stretch.shares.all.at(i); ticks > 0) {
      shares += fmt::format(R"({}"{}":{:.6g})", shares.empty() ? "" : ",", infer::share_names.at(i),
                            static_cast<double>(ticks) * seconds_per_tick);
    }
  }
  line += R"(,"shares":{)" + shares + "}";
  if (const auto end = std::ranges::find(stretch.quickest, HUGE_VAL);
      end != stretch.quickest.begin())
    line += fmt::format(R"(,"quickest":[{:.6g}])", fmt::join(stretch.quickest.begin(), end, ","));
  if (stretch.steps > 0) line += R"(,"times":)" + stretch.times.to_json();
  if (stretch.first_steps > 0) line += fmt::format(R"(,"first_steps":{})", stretch.first_steps);
  if (!stretch.earliest.empty())
    line += fmt::format(R"(,"earliest":[{:.6g}])", fmt::join(stretch.earliest, ","));
  if (stretch.after_loop > 0) {
    line += fmt::format(R"(,"after_loop_seconds":{:.6g})",
                        static_cast<double>(stretch.after_loop) * seconds_per_tick);
  }
  if (const record::Tick at = started_over_at_.exchange(0); at != 0)
    line += fmt::format(R"(,"training_began_ns":{})", clock_.map_at(at).to_ns(at));
  if (load) {
    line += fmt::format(
        R"(,"load":{{"running":{:.3f},"waiting":{:.3f},"all_waiting":{:.3f},"others":{:.2f},)"
        R"("cores":{}}})",
        load->running, load->waiting, load->all_waiting, load->others, load->cores);
  }
  if (!std::exchange(has_written_steps_, true)) {
    const std::int64_t ms = clock_.start_ns() / 1'000'000;
    line += fmt::format(R"(,"started":{}.{:03})", ms / 1000, ms % 1000);
  }
  return line + "}\n";
}

void Journal::append(File& file, const std::string& lines) {
  bytes_until_thin_ -= std::ssize(lines);
  if (file.unwritten.size() < most_unwritten_bytes) {
    file.unwritten += lines;
  } else {
    has_lost_lines_ = true;
  }
  std::size_t written = 0;
  try {
    // In blocks, so that a full disk does not have all that waits redacted again at each try.
    constexpr std::size_t block_size = 1 << 18;
    while (written < file.unwritten.size()) {
      const std::size_t end =
          std::min(file.unwritten.find('\n', written + block_size), file.unwritten.size() - 1) + 1;
      file.file.append(std::string_view(file.unwritten).substr(written, end - written));
      written = end;
    }
    std::string().swap(file.unwritten);  // frees its memory too
  } catch (const std::system_error& error) {
    file.unwritten.erase(0, written);
    if (failure_.empty()) log_.write(LOOPTAP_LOG_ERROR, failure_ = error.what());
  }
}

Journal::Status Journal::status() {
  const std::scoped_lock lock(mutex_);
  const double seconds = stretch_.seconds + previous_seconds_;
  const auto steps = static_cast<double>(stretch_.steps + previous_steps_);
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
  for (const auto& [topic, file] : topic_files_) {
    if (!file.unwritten.empty()) return "some facts of '" + topic + "' were lost: " + failure_;
  }
  if (has_lost_lines_ || !metrics_file_.unwritten.empty() || !steps_file_.unwritten.empty())
    return "some metrics or step times were lost: " + failure_;
  return dropped > 0 ? fmt::format("{} metrics or facts were too many to write", dropped) : "";
}

}  // namespace looptap::runtime
