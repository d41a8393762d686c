// Runs the short trials of `looptap tune`, each as an experiment with a run folder of its own.
#pragma once

#include <map>
#include <nlohmann/json.hpp>

#include "analysis/run_folder/losses.hpp"
#include "cli/trials.hpp"

namespace looptap::cli::tuning {

/// One candidate of a speed-up.
struct Setting {
  std::string plugin;
  std::string options;  // a YAML map on one line
  std::string in_code;
  std::uint32_t exactness;

  /// "threads {count: 2}"
  std::string label() const { return options == "{}" ? plugin : plugin + " " + options; }
};

struct Measurement {
  std::string failure;  // the rest is empty with one
  double step_seconds = 0;
  double peak_bytes = 0;
  analysis::Losses losses{};
};

struct Survey {
  std::vector<Setting> settings;
  std::map<std::string, std::string> not_tried;  // why, for each speed-up
  Measurement untouched;
  bool reads_own_config = false;  // and so ignores that of `looptap run`
};

class Lab {
 public:
  /// Throws ConfigError.
  explicit Lab(TuneArgs args);

  /// The first run, which also decides how many steps the others make. Throws if it fails.
  Survey survey();
  Measurement measure(const std::vector<Setting>& settings);

  const std::filesystem::path& folder() const { return folder_; }
  int trials() const { return trials_; }

 private:
  struct Outcome {
    Measurement measurement;
    nlohmann::json fact{};  // of the `trial` plugin
    std::filesystem::path folder{};
    double seconds = 0;
  };
  /// `callbacks` are the entries of a YAML list.
  Outcome run(const std::string& name, std::vector<std::string> callbacks, double limit);
  void choose_speed_ups();

  TuneArgs args_;
  std::filesystem::path folder_;
  std::vector<std::string> overrides_;
  std::vector<std::string> always_on_;           // the config's own speed-ups, as entries
  std::map<std::string, std::uint32_t> to_try_;  // with their exactness
  std::map<std::string, std::string> not_tried_;
  std::string timer_;  // the entry of the `trial` plugin
  double limit_ = 0;
  int trials_ = 0;
};

}  // namespace looptap::cli::tuning
