#include "runtime/api/opening.hpp"

#include <fmt/format.h>

#include "bridge/unobserved.hpp"
#include "runtime/api/room.hpp"

namespace looptap {
namespace {

/// A plan that records nothing, but keeps the settings that the program itself may depend on.
registry::Plan without_plugins(const registry::Plan& plan) {
  registry::Plan idle;
  idle.run_name = plan.run_name;
  idle.output_dir = plan.output_dir;
  idle.seed = plan.seed;
  idle.log_level = plan.log_level;
  idle.enable_determinism = plan.enable_determinism;
  return idle;
}

}  // namespace

std::unique_ptr<runtime::Session> runtime::open_session(const registry::Plan& plan,
                                                        const Cluster& cluster) {
  try {
    // Ranks that meet must all come to the meeting.
    if (plan.is_best_effort() && !plan.is_idle() && !cluster.meet) require_room();
    return std::make_unique<Session>(plan, cluster);
  } catch (const LateFailure& error) {
    bridge::warn_of_unobserved(error.what());
  } catch (const std::exception& error) {
    if (!plan.is_best_effort()) throw;
    bridge::warn_of_unobserved(error.what());
  }
  return std::make_unique<Session>(without_plugins(plan), cluster);
}

void bridge::warn_of_unobserved(std::string_view reason) {
  base::log(LOOPTAP_LOG_WARNING,
            fmt::format("the program runs unobserved: {}", reason.substr(0, reason.find('\n'))));
}

}  // namespace looptap
