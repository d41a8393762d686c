// The flight recorder's files: which are worth writing, and writing them.
#pragma once

#include <chrono>
#include <filesystem>

#include "handlers/flight_recorder/recent_steps.hpp"

namespace looptap::plugins {

struct Incident {
  std::string reason;  // slow_step, nan, exception or request
  std::string message;
  std::int64_t step;
  double ratio = 0;  // of a slow step to the median
};

class Recordings {
 public:
  struct Limits {
    std::chrono::duration<double> cool_down;
    std::size_t most_files;
  };

  /// Throws if it may not or cannot write.
  Recordings(std::filesystem::path folder, Limits limits, Host host);

  /// Writes the steps up to the one after the incident's, unless the limits forbid it.
  void consider(const Incident& incident, const RecentSteps& recent, const Window& window);
  std::int64_t passed_over() const { return passed_over_; }

 private:
  using Clock = std::chrono::steady_clock;
  struct Written {
    std::filesystem::path path;
    double weight;
  };
  struct Latest {
    Clock::time_point time;
    double ratio;
  };

  bool is_cooling_down(const Incident& incident) const;
  std::filesystem::path write(const Incident& incident, const RecentSteps& recent,
                              const Window& window);

  std::filesystem::path folder_;
  Limits limits_;
  Host host_;
  std::vector<Written> written_;
  std::vector<std::filesystem::path> to_overwrite_;
  std::map<std::string, Latest> latest_;  // by reason
  std::int64_t passed_over_ = 0;
};

}  // namespace looptap::plugins
