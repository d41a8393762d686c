// Tells the environment's secrets from its settings, and keeps them out of other text.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace looptap::plugins {

class Secrets {
 public:
  /// `patterns` are globs of further names to withhold.
  explicit Secrets(const std::vector<std::string>& patterns);

  /// The variables that are no secrets, with secrets taken out of their values.
  const std::map<std::string, std::string>& environment() const { return environment_; }
  std::size_t withheld() const { return withheld_; }

  std::string scrub(std::string text) const;
  /// Also takes out what follows a flag such as --api-key.
  std::vector<std::string> scrub_command(std::vector<std::string> words) const;
  bool appear_in(std::string_view text) const;

 private:
  std::map<std::string, std::string> environment_;
  std::vector<std::string> values_;
  std::size_t withheld_ = 0;
};

}  // namespace looptap::plugins
