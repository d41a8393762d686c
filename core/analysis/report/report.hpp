// A run's report: its findings, and one HTML file that needs nothing else.
#pragma once

#include <optional>

#include "analysis/findings/findings.hpp"
#include "analysis/report/redactor.hpp"

namespace looptap::analysis {

class Report {
 public:
  /// With a `baseline`, it also finds what has got slower or faster since that run.
  explicit Report(const std::filesystem::path& folder,
                  const std::optional<std::filesystem::path>& baseline = std::nullopt);

  std::string text() const;
  /// What `looptap report --json` prints.
  nlohmann::json facts() const;
  std::string html() const;
  const RunData& run() const { return run_; }

 private:
  RunData run_;
  Redactor redactor_;
  std::optional<RunData> baseline_;
  std::vector<Finding> findings_;
};

}  // namespace looptap::analysis
