// The trace of the steps before an incident, as the flight recorder and the core write it.
#pragma once

#include <fmt/format.h>

#include <looptap/plugin/files/atomic_file.hpp>
#include <looptap/plugin/traces/writer.hpp>
#include <span>
#include <utility>

namespace looptap {

struct Incident {
  std::string reason;  // slow_step, nan, exception, request, hang or crash
  std::string message;
  std::int64_t step;
  std::int64_t time_ns = 0;
  double ratio = 0;  // of a slow step to the median
};

/// Such a span would reach far outside the steps that are kept.
inline bool holds_steps(const Record& span) {
  return span.name() == "event/epoch" || span.name() == "event/fit";
}

/// Renames the span of a step that is still open, since readers count each `event/batch`.
inline looptap_record as_unfinished(looptap_record span) {
  if (Record(span).name() == "event/batch") span.name = "event/unfinished_batch";
  return span;
}

class FlightTrace {
 public:
  FlightTrace(std::filesystem::path folder, const RunInfo& run, std::int64_t loop_thread,
              Incident incident)
      : folder_(std::move(folder)),
        incident_(std::move(incident)),
        rank_(run.rank),
        file_(folder_),
        writer_(trace_identity(run)) {
    window_.loop_thread = loop_thread;
    std::string keys = fmt::format(R"("flightRecorder":{{"reason":"{}","step":{},"message":)",
                                   incident_.reason, incident_.step);
    append_json_string(keys, redact(incident_.message));
    writer_.header(text_, keys + "},");
    writer_.begin_window(text_, window_);
    window_.begin_ns = window_.end_ns = run.start_ns;
  }

  void add(std::span<const looptap_record> records, std::int64_t dropped = 0) {
    window_.dropped += dropped;
    for (const looptap_record& raw : records) {
      const Record record(raw);
      const bool is_first = std::exchange(is_empty_, false);
      window_.first_batch = is_first ? raw.batch : std::min(window_.first_batch, raw.batch);
      window_.begin_ns = is_first ? raw.begin_ns : std::min(window_.begin_ns, raw.begin_ns);
      window_.end_ns = std::max(window_.end_ns, record.end_ns());
      writer_.record(text_, raw);
      if (record.is_step()) count(record);
    }
    file_.write(std::exchange(text_, {}));
  }

  /// Returns the file, whose name is a new one.
  std::filesystem::path publish() {
    writer_.end_window(text_, window_);
    TraceWriter::footer(text_, window_.dropped);
    file_.write(text_);
    std::filesystem::path path;
    for (int n = 0; n == 0 || std::filesystem::exists(path); ++n) {
      path = folder_ / fmt::format("step{}-{}{}-rank{}.json", incident_.step, incident_.reason,
                                   n == 0 ? "" : fmt::format("_{}", n), rank_);
    }
    file_.publish(path);
    return path;
  }

 private:
  void count(const Record& step) {
    const auto whole = [&](const char* name) {
      const double number = step.args().number(name).value_or(0);
      return number >= 0 && number < 1e15 ? static_cast<std::int64_t>(number) : 0;
    };
    ++(step.is_warmup() ? window_.warmup_steps : window_.active_steps);
    if (step.batch() < end_.batch) return;
    end_.batch = step.batch() + 1;
    end_.epoch = whole("epoch");
    end_.batch_in_epoch = whole("batch_in_epoch") + 1;
  }

  const std::filesystem::path folder_;
  const Incident incident_;
  const std::int64_t rank_;
  AtomicFile file_;
  TraceWriter writer_;
  Position end_;
  Window window_{sizeof(Window), 0, 0, 0, 0, &end_, 0, 0, 0, 0, incident_.reason.c_str()};
  std::string text_;
  bool is_empty_ = true;
};

}  // namespace looptap
