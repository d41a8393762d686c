// The flight recorder's files: which are worth writing, and writing them.
#pragma once

#include <chrono>
#include <filesystem>

#include "handlers/flight_recorder/recent_steps.hpp"
#include "support/traces/flight_traces.hpp"

namespace looptap::plugins {

class Recordings {
 public:
  struct Limits {
    std::chrono::duration<double> cool_down;
    std::size_t most_files;
  };

  /// Throws if `if_exists` forbids writing, or the folder cannot be written.
  Recordings(std::filesystem::path folder, Limits limits, Host host);

  /// Writes the steps up to the one after the incident's, and returns the file.
  std::filesystem::path save(const Incident& incident, const RecentSteps& recent,
                             const Window& window, std::span<const looptap_record> open_spans = {});
  /// The same, unless the limits forbid it.
  void consider(const Incident& incident, const RecentSteps& recent, const Window& window);
  std::int64_t skipped() const { return skipped_; }

  /// Removes an earlier run's files, if the config says to overwrite them.
  void remove_overwritten();

 private:
  struct Written {
    std::filesystem::path path;
    double weight;
  };
  struct Latest {
    std::int64_t time_ns;
    double ratio;
  };

  bool is_cooling_down(const Incident& incident) const;
  std::filesystem::path write(const Incident& incident, const RecentSteps& recent,
                              const Window& window, std::span<const looptap_record> open_spans);

  std::filesystem::path folder_;
  Limits limits_;
  Host host_;
  std::vector<Written> written_;
  std::vector<std::filesystem::path> to_overwrite_;
  std::map<std::string, Latest> latest_;  // by reason
  std::int64_t skipped_ = 0;
};

}  // namespace looptap::plugins
