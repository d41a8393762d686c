// Any number of runs, each set against the first.
#pragma once

#include <deque>
#include <optional>

#include "analysis/comparison/step_time.hpp"
#include "analysis/judging/judgement.hpp"
#include "analysis/report/redactor.hpp"

namespace looptap::analysis {

/// In percent.
struct Limits {
  std::optional<double> slower;
  std::optional<double> larger;
};

class Comparison {
 public:
  Comparison(const std::vector<std::string>& folders, const Limits& limits);

  /// False if a run is past a limit, or cannot be shown to be within it.
  bool passes() const { return passes_; }
  /// What `looptap compare --json` prints.
  nlohmann::json facts() const;
  std::string html() const;

 private:
  struct Run {
    RunData data;
    Redactor redactor{data.folder, data.config};
    Judgement judgement = judge(data, registry::checks_for_run(data.folder, data.config));
    std::optional<StepTime> step{};
    std::string name{};
    double peak_bytes = 0;  // 0 if unknown
  };

  void name_runs();
  void measure_memory();
  void add(const Run& run, Finding finding);
  void fail(const Run& run, const char* kind, const std::string& text, const char* advice = "");
  void check_measured(const Run& run, const Limits& limits);
  void compare_speed(const Run& run, std::optional<double> limit);
  void compare_means(const Run& run, const StepChange& quickest, std::optional<double> limit);
  void compare_memory(const Run& run, std::optional<double> limit);
  /// True if it is past the limit.
  bool compare_peaks(const Run& run, const char* whose, double before, double after, double noise,
                     std::optional<double> limit);
  nlohmann::json facts_of(const Run& run) const;

  std::deque<Run> runs_;  // they point into themselves, and so must not be copied
  bool has_tensor_peaks_ = false;
  std::vector<Finding> findings_;
  bool passes_ = true;
};

/// Comparison::facts() as a table for the terminal, and the findings below it.
std::string comparison_in_words(const nlohmann::json& facts);

}  // namespace looptap::analysis
