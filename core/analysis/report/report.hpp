// A run's report: as text, as JSON, and as one HTML file that needs nothing else.
#pragma once

#include <optional>

#include "analysis/judging/judgement.hpp"
#include "analysis/report/redactor.hpp"

namespace looptap::analysis {

class Report {
 public:
  /// With a `baseline`, it also finds what has got slower or faster since that run.
  explicit Report(const std::filesystem::path& folder, const registry::CheckChoices& choices = {},
                  const std::optional<std::filesystem::path>& baseline = std::nullopt);
  /// A report that runs no rule, and so has no findings.
  explicit Report(RunData run) : run_(std::move(run)), redactor_(run_.folder, run_.config) {}

  std::string text() const;
  /// What `looptap report --json` prints.
  nlohmann::json facts() const;
  std::string html() const;
  const RunData& run() const { return run_; }
  /// Unlike the three forms above, this still has any secrets in its texts.
  const Judgement& judgement() const { return judgement_; }

 private:
  RunData run_;
  Redactor redactor_;
  std::optional<RunData> baseline_;
  Judgement judgement_;
};

}  // namespace looptap::analysis
