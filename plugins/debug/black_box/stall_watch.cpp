#include "debug/black_box/stall_watch.hpp"

#include <thread>

#include "support/stacks/places.hpp"
#include "support/system/core_time.hpp"

namespace looptap::plugins {

StallWatch::StallWatch(Host host)
    : host_(host), flight_(host.extension<looptap_flight>(LOOPTAP_FLIGHT)) {}

looptap_progress StallWatch::progress() const {
  looptap_progress now;
  flight_.progress(host_.abi(), &now);
  return now;
}

/// An evaluation or a rollout that advances is no stall.
bool StallWatch::is_still(const looptap_progress& before) const {
  const looptap_progress now = progress();
  return now.batch == before.batch && now.evaluated == before.evaluated;
}

/// A look costs little, but 50 in a second are a good part of all that looptap adds to a run.
void StallWatch::choose_interval(const looptap_progress& now) {
  constexpr Seconds long_interval{0.25};
  constexpr Clock::duration least_patience = std::chrono::seconds(10);
  if (std::exchange(stalls_, now.stalls) != now.stalls) stalled_at_ = Clock::now();
  const bool is_calm = Clock::now() - stalled_at_ > std::max(stalled_at_ - began_, least_patience);
  interval_ = is_calm ? long_interval : short_interval;
}

StallWatch::Seconds StallWatch::look() {
  constexpr std::int64_t advances_to_learn_from = 8;
  constexpr double factor = 10;
  const looptap_progress now = progress();
  const Seconds passed = Clock::now() - advanced_at_;
  const std::int64_t steps = now.batch - std::exchange(step_, now.batch);
  // The time that the steps since the last advance do not account for.
  const Seconds lost = passed - (static_cast<double>(steps) * usual_step_);
  if (steps > 0) {
    const Seconds mean = passed / static_cast<double>(steps);
    // Moving by a bounded part each time, it settles near the median.
    usual_step_ = advances_++ < 2 ? mean : std::clamp(mean, 0.8 * usual_step_, 1.25 * usual_step_);
  }
  if (steps != 0) advanced_at_ = Clock::now();
  if (advances_ > advances_to_learn_from && now.batch != followed_step_ &&
      Clock::now() >= next_catch_ &&
      lost > std::max<Seconds>(factor * usual_step_ / 2, interval_ / 4))
    follow(now);
  choose_interval(now);
  return interval_;
}

void StallWatch::follow(const looptap_progress& stalled) {
  constexpr Seconds pause{0.002};
  constexpr Seconds longest{0.2};
  constexpr std::int64_t eager_catches = 100;
  const auto thread = static_cast<pid_t>(stalled.loop_thread);
  const CoreTime before = CoreTime::of(thread);
  const Clock::time_point began = Clock::now();
  // The stall may be over already, and this step a usual one.
  std::this_thread::sleep_for(std::min<Seconds>(2 * usual_step_ + pause, longest));
  if (!is_still(stalled)) return;
  followed_step_ = stalled.batch;

  const auto& stacks = host_.extension<looptap_stacks>(LOOPTAP_STACKS);
  std::array<std::uintptr_t, 128> addresses{};
  looptap_thread_state state;
  if (stacks.capture_thread(thread, addresses.data(), addresses.size(), &state) != nullptr ||
      !is_still(stalled))
    return;
  const char* share = progress().share;
  while (is_still(stalled) && Clock::now() - began < longest) std::this_thread::sleep_for(pause);
  const Seconds seen = Clock::now() - began;
  if ((CoreTime::of(thread).waiting - before.waiting) / 1e9 > seen.count() / 2)
    return;  // it lacked a core

  const nlohmann::json place =
      place_of(thread, "", frames_of(stacks, std::span(addresses).first(state.depth)), {});
  const nlohmann::json& frames = place.at("frames");
  // In a collective it only waits for the rank that stalls, which has its own watch.
  if (frames.empty() || (place.at("is_in_collective") == true && host_.run().world_size > 1))
    return;
  host_.record("stalls", {{"stalled_step", stalled.batch},
                          {"share", share},
                          {"is_waiting", state.is_waiting != 0},
                          {"function", frames[0][0].get_ref<const std::string&>()},
                          {"line", frames[0][1].get_ref<const std::string&>()}});
  if (++catches_ >= eager_catches) next_catch_ = Clock::now() + std::chrono::seconds(catches_ / 10);
}

}  // namespace looptap::plugins
