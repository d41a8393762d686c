#include "handlers/flight_recorder/recordings.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <looptap/plugin/files.hpp>
#include <utility>

namespace looptap::plugins {
namespace {

/// When max_files is reached, NaNs, exceptions and requests are kept first, and then the slowest
/// steps.
double weight_of(const Incident& incident) {
  return incident.reason == "slow_step" ? incident.ratio : HUGE_VAL;
}

}  // namespace

Recordings::Recordings(std::filesystem::path folder, Limits limits, Host host)
    : folder_(std::move(folder)), limits_(limits), host_(host) {
  const std::string ending = fmt::format("-rank{}.json", host.run().rank);
  std::error_code missing;
  for (const auto& entry : std::filesystem::directory_iterator(folder_, missing)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with("step") || !name.ends_with(ending)) continue;
    if (host.run().if_exists == LOOPTAP_IF_EXISTS_ERROR) refuse_earlier_run(entry);
    if (host.run().if_exists == LOOPTAP_IF_EXISTS_OVERWRITE) to_overwrite_.push_back(entry);
  }
  AtomicFile::prepare_folder(folder_);
}

bool Recordings::is_cooling_down(const Incident& incident) const {
  const auto latest = latest_.find(incident.reason);
  if (latest == latest_.end()) return false;
  const std::chrono::nanoseconds since(incident.time_ns - latest->second.time_ns);
  // A much worse stall is written at once, so that a small one cannot hide it.
  return since < limits_.cool_down && incident.ratio <= 1.5 * latest->second.ratio;
}

void Recordings::consider(const Incident& incident, const RecentSteps& recent,
                          const Window& window) {
  const bool has_no_room =
      written_.size() >= limits_.most_files &&
      std::ranges::min(written_, {}, &Written::weight).weight >= weight_of(incident);
  if (is_cooling_down(incident) || has_no_room) {
    ++skipped_;
    return;
  }
  try {
    save(incident, recent, window);
  } catch (const std::system_error& error) {
    // The host would skip the rest of the window, which for this handler may be the whole run.
    if (!is_disk_full(error)) throw;
    latest_[incident.reason] = {incident.time_ns, incident.ratio};
    host_.warning(incident.message + "; " + error.what());
  }
}

std::filesystem::path Recordings::save(const Incident& incident, const RecentSteps& recent,
                                       const Window& window,
                                       std::span<const looptap_record> open_spans) {
  std::filesystem::path path = write(incident, recent, window, open_spans);
  if (written_.size() >= limits_.most_files) {
    const auto mildest = std::ranges::min_element(written_, {}, &Written::weight);
    host_.remove_file(mildest->path);
    written_.erase(mildest);
  }
  written_.push_back({path, weight_of(incident)});
  latest_[incident.reason] = {incident.time_ns, incident.ratio};
  announce(host_, path, false);
  host_.warning(incident.message + "; wrote " + path.string());
  host_.emit("flight_recorded",
             {{"path", path.string()}, {"reason", incident.reason}, {"step", incident.step}});
  return path;
}

void Recordings::remove_overwritten() {
  for (const auto& earlier : std::exchange(to_overwrite_, {})) std::filesystem::remove(earlier);
}

std::filesystem::path Recordings::write(const Incident& incident, const RecentSteps& recent,
                                        const Window& window,
                                        std::span<const looptap_record> open_spans) {
  FlightTrace trace(folder_, host_.run(), window.loop_thread, incident);
  for (const auto& [batch, step] : recent.steps()) {
    if (batch > incident.step + 1) break;
    trace.add(step.records.records(), step.dropped);
  }
  trace.add(open_spans);
  return trace.publish();
}

}  // namespace looptap::plugins
