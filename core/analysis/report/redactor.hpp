// Keeps a run's secrets out of its report, which people pass around.
#pragma once

#include <filesystem>
#include <memory>
#include <nlohmann/json.hpp>
#include <string>

namespace looptap::plugins {
class Secrets;
}

namespace looptap::analysis {

/// It knows the secrets that environ.json withholds, and those of this process's environment.
class Redactor {
 public:
  /// `config` is the text of the run's latest resolved config.
  Redactor(const std::filesystem::path& run_folder, const std::string& config);

  /// Also without the values of keys that name a secret, such as `hub_token`.
  const std::string& config() const { return config_; }
  void redact(std::string& text) const;
  /// Each string in it.
  void redact(nlohmann::json& data) const;

 private:
  std::shared_ptr<plugins::Secrets> secrets_;
  std::string config_;
};

}  // namespace looptap::analysis
