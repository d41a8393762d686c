// One thing that a report says about a run.
#pragma once

#include <array>
#include <looptap/plugin/rule_spec.hpp>
#include <nlohmann/json.hpp>
#include <string>

namespace looptap::analysis {

inline const char* name_of(Severity severity) {
  return std::array{"error", "warning", "note"}.at(static_cast<std::size_t>(severity) - 1);
}

struct Finding {
  Severity severity = Severity::note;
  std::string kind;  // its rule's id
  std::string text;
  std::string advice;
  nlohmann::json facts;  // the evidence
  // The rest are as in looptap_finding.
  double cost_seconds = 0;
  std::string variety{};
  std::uint32_t flags = 0;

  bool is_about_machine() const { return (flags & LOOPTAP_ABOUT_MACHINE) != 0; }
};

}  // namespace looptap::analysis
