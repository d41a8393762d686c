// A config with its experiment and overrides applied, ready to be checked.
#pragma once

#include <string>
#include <vector>

#include "config/diagnostics.hpp"
#include "config/node.hpp"

namespace looptap::config {

class Document {
 public:
  /// Follows `inherits`, picks the section (if not empty) and translates dialects.
  Document(Node root, const std::string& section, Diagnostics& diagnostics);

  std::vector<std::string> experiments() const;

  /// Later wins: the file, the experiment, `from_variable` (LOOPTAP_SET), `assignments`. References
  /// are expanded last, and `experiments:` is left out.
  Node resolve(const std::string& experiment, const std::string& from_variable,
               const std::vector<std::string>& assignments, Diagnostics& diagnostics) const;

 private:
  Node config_;
  Node whole_file_;
  Node experiments_;
};

/// An environment variable's value, or "".
std::string environment(const char* name);

}  // namespace looptap::config
