// Collects everything that is wrong with a config, so that it can be reported at once.
#pragma once

#include <string>
#include <vector>

#include "config/node.hpp"

namespace looptap::config {

class Diagnostics {
 public:
  void error(const Origin& origin, std::string message);
  void warning(const Origin& origin, const std::string& message);
  /// Takes over the errors of another.
  void add(const Diagnostics& other);
  /// Removes the errors that lie in this file, and returns their messages.
  std::vector<std::string> take_errors_in(const std::string& source);

  bool failed() const { return !errors_.empty(); }
  const std::vector<std::string>& warnings() const { return warnings_; }

  /// Throws a ConfigError that lists the errors in the file's order, if there are any.
  void throw_if_failed() const;
  /// For an error that makes further checks meaningless.
  [[noreturn]] void fatal(const Origin& origin, std::string message);

 private:
  struct Entry {
    Origin origin;
    std::string message;
  };
  std::string report() const;

  std::vector<Entry> errors_;
  std::vector<std::string> warnings_;
};

}  // namespace looptap::config
