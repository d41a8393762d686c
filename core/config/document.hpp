// A config with its experiment and overrides applied, ready to be checked.
#pragma once

#include <string>
#include <vector>

#include "config/diagnostics.hpp"
#include "config/node.hpp"

namespace looptap::config {

/// The name of a run that chose no experiment.
inline constexpr const char* no_experiment = "default";

class Document {
 public:
  /// Follows `inherits`, picks the sections ("a,b", if not empty) and translates dialects.
  Document(const Node& root, const std::string& section, Diagnostics& diagnostics);

  std::vector<std::string> experiments() const;

  /// Later wins: the file, the experiments ("a+b"), `from_variable` (LOOPTAP_SET), `assignments`.
  /// References are expanded last, and `experiments:` is left out.
  Node resolve(const std::string& experiment, const std::string& from_variable,
               const std::vector<std::string>& assignments, Diagnostics& diagnostics) const;

 private:
  void add_section(const Node& root, const std::string& section, Diagnostics& diagnostics);
  /// Returns the run's name for them.
  std::string apply_experiments(Node& config, std::string names, Diagnostics& diagnostics) const;

  Node config_;
  Node whole_file_;
  Node experiments_;
};

/// An environment variable's value, or "".
std::string environment(const char* name);

}  // namespace looptap::config
