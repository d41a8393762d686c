#include "analysis/run_folder/trace_digest.hpp"

#include <looptap/plugin/records.hpp>
#include <optional>
#include <unordered_set>

#include "analysis/traces/trace_files.hpp"
#include "formats/trace/saved_windows.hpp"
#include "formats/trace/scanner.hpp"
#include "support/traces/device_records.hpp"
#include "support/traces/own_time.hpp"

namespace looptap::analysis {
namespace {

constexpr std::size_t most_rows = 5000;
constexpr std::size_t most_counters = 48;
constexpr std::size_t spans_of_first_steps = 30'000;
constexpr std::size_t spans_of_a_slow_step = 5000;
constexpr std::size_t slow_steps_shown = 5;

/// Which part of a step the time inside a span counts as.
struct Role {
  std::optional<Part> part;  // empty if the time belongs to no step
};

std::optional<Role> role_of(const Record& span) {
  const std::string_view name = span.name();
  if (name.starts_with("callback/")) {
    // Callbacks at the edges of windows and epochs are overhead, and belong to no step.
    const bool is_in_step =
        !span.category().starts_with("window_") && !span.category().starts_with("epoch_");
    return Role{is_in_step ? std::optional(Part::callbacks) : std::nullopt};
  }
  if (span.category() == "collective") return Role{Part::communication};
  if (span.is_step()) return Role{Part::other};
  static const std::map<std::string_view, Part> phases{
      {"dataloader", Part::data},     {"data", Part::data},
      {"forward", Part::forward},     {"loss", Part::loss},
      {"backward", Part::backward},   {"optimizer_step", Part::optimizer},
      {"optimizer", Part::optimizer}, {"between_steps", Part::other},
      {"rollout", Part::other}};
  const std::string_view word = name.starts_with("event/")    ? name.substr(6)
                                : span.category() == "module" ? name.substr(0, name.find('/'))
                                                              : name;
  const auto phase = phases.find(word);
  return phase != phases.end() ? std::optional(Role{phase->second}) : std::nullopt;
}

bool is_evaluation(std::string_view name) {
  return name.starts_with("event/eval") || name.starts_with("event/predict");
}

bool is_in_inner_run(const std::filesystem::path& file, const std::filesystem::path& folder) {
  for (auto inner = file.parent_path(); inner != folder; inner = inner.parent_path()) {
    if (std::filesystem::exists(inner / "resolved_config.yaml")) return true;
  }
  return false;
}

/// As it stands in the file, with its quotes.
std::string run_name_in(const std::filesystem::path& trace) {
  constexpr std::string_view key = "\"runName\":";
  const std::string start = formats::first_bytes(trace, 1024);
  const std::size_t at = start.find(key);
  if (at == start.npos) return "";
  return start.substr(at + key.size(), start.find("\",", at + key.size()) + 1 - at - key.size());
}

class Digest {
 public:
  void add(std::int64_t rank, const Window& window, std::span<const looptap_record> records) {
    std::map<std::int64_t, StepWork> steps;
    own_time_.clear();
    std::int64_t steps_end_ns = 0;
    for (const looptap_record& raw : records) {
      own_time_.add(Record(raw));
      if (!Record(raw).is_step()) continue;
      steps_end_ns = std::max(steps_end_ns, Record(raw).end_ns());
      add_step(rank, Record(raw), steps);
    }
    traced_.dropped += window.dropped;
    if (steps.empty()) return;
    open_.clear();
    operators_ = {};
    for (const looptap_record& raw : records) {
      const Record record(raw);
      const auto step = steps.find(record.batch());
      if (step == steps.end()) continue;
      ++traced_.events;
      if (record.is_counter() && rank == 0) add_counter(record);
      if (!record.is_span() || record.is_clipped()) continue;
      if (record.is_device()) {
        add_device_span(rank, record, step->second);
        continue;
      }
      SpanTable::value_type& row = add_to_table(record);
      // What follows the last step has that step's number, and only its events are a part of it.
      const bool is_late = record.begin_ns() >= steps_end_ns &&
                           record.name().find("/event/") == std::string_view::npos;
      if (is_late || record.is_overlapping() || record.thread() != window.loop_thread) continue;
      record.is_operator() ? add_operator(record) : charge(record, row, step->second);
    }
    for (auto& [batch, work] : steps) {
      move_collectives_to_device(work);
      work.step.training_spans = work.training.size();
      traced_.steps[rank].push_back(work.step);
      traced_.active_steps += work.step.is_warmup ? 0 : 1;
    }
    add_usual_steps(steps);
    choose_excerpts(rank, steps, records);
  }

  Traced finish() && {
    for (auto& [rank, steps] : traced_.steps) std::ranges::sort(steps, {}, &TracedStep::batch);
    for (auto& [name, series] : traced_.counters) series.sort();
    return std::move(traced_);
  }

  void note_earlier_run() { traced_.has_earlier_run = true; }
  void note_run_name(std::string name) { traced_.run_names.insert(std::move(name)); }
  void note_unreadable(std::string why) { traced_.unreadable.push_back(std::move(why)); }

 private:
  struct StepWork {
    TracedStep step;
    std::int64_t heaviest_ns = -1;
    double collectives_on_device_ns = 0;
    std::vector<std::pair<SpanRow*, std::int64_t>> training;  // spans' self times
  };
  struct OpenSpan {
    std::int64_t end_ns;
    std::optional<Part> part;
    bool is_evaluation;
    bool is_rollout = false;
    SpanRow* training_row = nullptr;  // null unless its time counts as training
  };

  void add_step(std::int64_t rank, const Record& step, std::map<std::int64_t, StepWork>& steps) {
    if (step.args().number("untraced") || !seen_[rank].insert(step.batch()).second) return;
    // A span that stands for several steps says nothing about one, and counts as a warm-up.
    const bool is_warmup = step.is_warmup() || step.args().number("steps");
    steps[step.batch()].step = {.batch = step.batch(), .is_warmup = is_warmup};
  }

  SpanTable::value_type& row_for(const Record& span) {
    SpanTable& table = span.is_operator() ? traced_.operators
                       : is_module(span)  ? traced_.modules
                                          : traced_.spans;
    const std::string_view name = host_name(span);
    if (const auto row = table.find(name); row != table.end()) return *row;
    return *table.try_emplace(table.size() < most_rows ? std::string(name) : "(other names)").first;
  }

  SpanTable::value_type& add_to_table(const Record& span) {
    SpanTable::value_type& entry = row_for(span);
    auto& [name, row] = entry;
    if (span.is_warmup()) return entry;
    row.total.add(own_time_.duration_of(span));
    row.self.add(span.self_ns());
    if (name.starts_with("callback/")) traced_.callback_ns += static_cast<double>(span.self_ns());
    return entry;
  }

  void add_operator(const Record& call) {
    while (!open_.empty() && open_.back().end_ns <= call.begin_ns()) open_.pop_back();
    SpanRow* row = open_.empty() ? nullptr : open_.back().training_row;
    operators_.add(call, row != nullptr ? &row->operators : nullptr);
  }

  void add_device_span(std::int64_t rank, const Record& span, StepWork& work) {
    const auto ns = static_cast<double>(span.duration_ns());
    if (span.category() == "device,collective") work.collectives_on_device_ns += ns;
    if (work.step.is_warmup || rank != 0) return;
    row_for(span).second.device_ns += ns;
    const std::optional<double> period = span.args().number("period_ns");
    if (!period) return;
    ++traced_.device.steps;
    traced_.device.period_ns += *period;
    const double busy = span.args().number("busy_ns").value_or(0);
    traced_.device.busy_ns += busy;
    traced_.device.maybe_busy_ns += span.args().number("maybe_busy_ns").value_or(busy);
  }

  /// The host only launches a collective, and waits for it at some later point of the step.
  static void move_collectives_to_device(StepWork& work) {
    double& communication = work.step.parts.at(static_cast<std::size_t>(Part::communication));
    double& other = work.step.parts.at(static_cast<std::size_t>(Part::other));
    const double hidden = std::max(work.collectives_on_device_ns - communication, 0.0);
    communication += hidden;
    other -= std::min(hidden, other);
  }

  /// The loop's spans come in order, each before those inside it.
  void charge(const Record& span, SpanTable::value_type& row, StepWork& work) {
    while (!open_.empty() && open_.back().end_ns <= span.begin_ns()) open_.pop_back();
    OpenSpan inside = open_.empty() ? OpenSpan{0, std::nullopt, false} : open_.back();
    inside.end_ns = span.end_ns();
    inside.is_evaluation = inside.is_evaluation || is_evaluation(span.name());
    if (const std::optional<Role> role = role_of(span)) inside.part = role->part;
    inside.is_rollout = inside.is_rollout || span.name() == "event/rollout";
    const bool is_training = inside.part && inside.part != Part::data &&
                             inside.part != Part::callbacks && !inside.is_evaluation &&
                             !inside.is_rollout && !work.step.is_warmup;
    inside.training_row = is_training ? &row.second : nullptr;
    if (is_training) work.training.emplace_back(&row.second, span.self_ns());
    open_.push_back(inside);
    if (!inside.part || inside.is_evaluation) return;
    work.step.parts.at(static_cast<std::size_t>(*inside.part)) +=
        static_cast<double>(span.self_ns());
    if (span.name() == "event/rollout")
      work.step.rollout_ns = static_cast<double>(span.duration_ns());
    traced_.has_data_spans |= span.name() == "data" || span.name() == "dataloader";
    if (span.self_ns() <= work.heaviest_ns || span.name() == "event/rollout") return;
    work.heaviest_ns = span.self_ns();
    work.step.heaviest_span = &row.first;
  }

  /// A stall would distort every span's share of a step.
  void add_usual_steps(const std::map<std::int64_t, StepWork>& steps) {
    constexpr double stall_factor = 3;
    const auto time_of = [](const StepWork& work) {
      return work.step.total() - work.step.rollout_ns;
    };
    for (const auto& [batch, work] : steps) {
      if (!work.step.is_warmup) step_times_.add(std::llround(time_of(work)));
    }
    const double median = step_times_.quantile(0.5);
    for (const auto& [batch, work] : steps) {
      if (work.step.is_warmup || time_of(work) > stall_factor * median) continue;
      ++traced_.usual_steps;
      traced_.usual_ns += time_of(work);
      for (const auto& [row, ns] : work.training) row->training_ns += static_cast<double>(ns);
    }
  }

  void add_counter(const Record& counter) {
    for (const looptap_arg& series : counter.args()) {
      const std::string name = std::string(counter.name()) + " " + series.name;
      const std::optional<double> value = counter.args().number(series.name);
      if (!value || (traced_.counters.size() >= most_counters && !traced_.counters.contains(name)))
        continue;
      traced_.counters[name].add(static_cast<double>(counter.begin_ns()) * 1e-9, *value);
    }
  }

  void choose_excerpts(std::int64_t rank, const std::map<std::int64_t, StepWork>& steps,
                       std::span<const looptap_record> records) {
    constexpr std::ptrdiff_t first_steps_shown = 20;
    if (traced_.first_steps.spans.empty()) {
      const auto last =
          std::next(steps.begin(), std::min(std::ssize(steps), first_steps_shown) - 1);
      traced_.first_steps = {rank, steps.begin()->first, last->first};
      fill(traced_.first_steps, records, spans_of_first_steps);
    }
    std::vector<Excerpt>& slowest = traced_.slowest_steps;
    for (const auto& [batch, work] : steps) {
      if (work.step.is_warmup ||
          (slowest.size() == slow_steps_shown && work.step.total() <= slowest.back().step_ns))
        continue;
      slowest.push_back({rank, batch, batch, work.step.total()});
      std::ranges::stable_sort(slowest, std::greater(), &Excerpt::step_ns);
      slowest.resize(std::min(slowest.size(), slow_steps_shown));
    }
    for (Excerpt& excerpt : slowest) {
      if (excerpt.spans.empty()) fill(excerpt, records, spans_of_a_slow_step);
    }
  }

  void fill(Excerpt& excerpt, std::span<const looptap_record> records, std::size_t most) {
    const auto keep_longest = [&] {
      std::ranges::stable_sort(excerpt.spans, std::greater(), &Excerpt::Span::duration_ns);
      excerpt.spans.resize(std::min(excerpt.spans.size(), most));
    };
    for (const looptap_record& raw : records) {
      const Record span(raw);
      if (!span.is_span() || span.is_clipped() || span.batch() < excerpt.first_step ||
          span.batch() > excerpt.last_step || span.name() == "event/epoch" ||
          span.name() == "event/fit") {
        continue;
      }
      excerpt.spans.push_back({&row_for(span).first, span.thread(), span.is_operator(),
                               span.begin_ns(), span.duration_ns()});
      excerpt.threads.try_emplace(span.thread(), span.thread_name());
      if (excerpt.spans.size() >= 2 * most) keep_longest();
    }
    keep_longest();
  }

  Traced traced_;
  std::map<std::int64_t, std::unordered_set<std::int64_t>> seen_;
  std::vector<OpenSpan> open_;
  OperatorCounter operators_;
  Durations step_times_;
  OwnTime own_time_;
};

}  // namespace

Traced digest_traces(const std::filesystem::path& folder,
                     const std::function<std::int64_t(std::int64_t rank)>& began_ns,
                     std::int64_t training_ns) {
  Digest digest;
  std::vector<std::filesystem::path> files = trace_files(folder);
  std::erase_if(files, [&](const auto& file) { return is_in_inner_run(file, folder); });
  // A step is taken from the first file that has it, so the most detailed files come first.
  const auto precedence = [&](const std::filesystem::path& file) {
    const std::string top = file.lexically_relative(folder).begin()->string();
    return top == "captures" ? 0 : top == "flight" ? 2 : 1;
  };
  std::ranges::stable_sort(files, {}, precedence);
  WindowsSeen windows;
  for (const std::filesystem::path& file : files) {
    try {
      if (!is_ours(file) || is_operator_trace(file) || windows.has_last_of(file)) continue;
      digest.note_run_name(run_name_in(file));
      formats::read_windows(file, [&](const formats::SavedWindow& saved) {
        windows.add(saved.rank, saved.window.begin_ns);
        if (saved.window.end_ns < began_ns(saved.rank)) return digest.note_earlier_run();
        if (saved.window.begin_ns < training_ns && saved.rank == 0) return;
        digest.add(saved.rank, saved.window, saved.records);
      });
    } catch (const std::exception& error) {
      digest.note_unreadable(error.what());
    }
  }
  return std::move(digest).finish();
}

}  // namespace looptap::analysis
