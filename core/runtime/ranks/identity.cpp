#include "runtime/ranks/identity.hpp"

#include <fmt/format.h>

#include <cstring>
#include <random>

#include "base/installation.hpp"
#include "bridge/framework.hpp"
#include "bridge/interpreter.hpp"
#include "config/document.hpp"
#include "runtime/ranks/launcher.hpp"
#include "support/system/wall_clock.hpp"

namespace looptap::runtime {
namespace {

Ranks choose_ranks(const registry::Plan& plan, const Cluster& cluster) {
  if (cluster.ranks) {
    check_ranks(*cluster.ranks, "the program");
    return *cluster.ranks;
  }
  try {
    return ranks_from_launcher();
  } catch (const ConfigError&) {
    if (plan.is_idle()) return {};  // an idle run must not stop the program
    throw;
  }
}

std::string common_name(const registry::Plan& plan, const Cluster& cluster, const Ranks& ranks,
                        std::string own) {
  if (cluster.meet) return cluster.meet(own, ranks);
  if (plan.run_name || !plan.has_files) return own;
  if (std::optional<std::string> name = launch_name(ranks)) return *name;
  throw ConfigError(plan.resolved.origin.str() +
                    ": the launcher gives these ranks no job id, so set 'run_name' for them to "
                    "share one run folder");
}

}  // namespace

std::string unique_name(std::int64_t time_ns) {
  return fmt::format("{}-{:06x}", local_time(time_ns, "%Y%m%d-%H%M%S"),
                     std::random_device()() & 0xFFFFFF);
}

Identity::Identity(const registry::Plan& plan, std::int64_t start_ns)
    : name_(plan.run_name.value_or(unique_name(start_ns))) {
  fill(plan, start_ns);
}

Identity::Identity(const registry::Plan& plan, record::Clock& clock, const Cluster& cluster)
    : ranks_(choose_ranks(plan, cluster)),
      name_(plan.run_name.value_or(unique_name(clock.start_ns()))) {
  const bool has_company = ranks_.world_size > 1 && !plan.is_idle();
  if (has_company) name_ = common_name(plan, cluster, ranks_, name_);
  const ClockAlignment alignment =
      has_company && cluster.meet ? align_clock(clock, cluster.meet, ranks_) : ClockAlignment{};
  if (plan.has_files && !plan.is_idle() && (plan.run_name || has_company)) {
    place_ = choose_place(plan, name_, ranks_);
    name_ = place_.name;
  }
  fill(plan, clock.start_ns());
  if (const auto first = place_.first_attempt_ns) {
    if (info_.if_exists == LOOPTAP_IF_EXISTS_OVERWRITE) info_.replaced_before_ns = *first;
    info_.if_exists = LOOPTAP_IF_EXISTS_RESUME;
  }
  info_.clock_offset_ns = alignment.offset_ns;
  info_.clock_error_ns = alignment.error_bound_ns;
}

void Identity::fill(const registry::Plan& plan, std::int64_t start_ns) {
  output_dir_ = std::filesystem::absolute(plan.output_dir).lexically_normal();
  folder_ = std::filesystem::path(output_dir_) / name_;
  description_ = plan.description;
  seed_is_given_ = plan.seed.has_value();
  info_.size = sizeof(info_);
  info_.if_exists = info_.configured_if_exists = plan.if_exists;
  info_.name = name_.c_str();
  info_.output_dir = output_dir_.c_str();
  info_.folder = folder_.c_str();
  info_.start_ns = start_ns;
  info_.rank = ranks_.rank;
  info_.world_size = ranks_.world_size;
  info_.local_rank = ranks_.local_rank;
  info_.local_world_size = ranks_.local_world_size;
  info_.node_rank = ranks_.node_rank;
  info_.clock_error_ns = -1;
  info_.has_files = plan.has_files ? 1 : 0;
  info_.has_seed = seed_is_given_ ? 1 : 0;
  info_.seed = plan.seed.value_or(0);
  info_.description = description_.c_str();
  info_.version = LOOPTAP_VERSION;
  static const auto* const check_program =  // never freed: a run may close during exit()
      new std::string(base::library_folder() / "looptap/looptap-check");
  info_.check_program = check_program->c_str();
  info_.language = bridge::interpreter() != nullptr ? bridge::interpreter()->language : "C++";
  const bridge::LibTorch* libtorch = bridge::program_libtorch();
  info_.libtorch_version =
      libtorch != nullptr ? libtorch->extension_id + std::strlen(LOOPTAP_LIBTORCH_PREFIX) : "";
  note_seed();
}

void Identity::apply_seed() const {
  // Under `looptap run`, a script was given it long before its run began.
  const bool is_applied = bridge::interpreter() != nullptr &&
                          config::environment("LOOPTAP_SEED") == std::to_string(info_.seed);
  if (seed_is_given_ && !is_applied && bridge::program_libtorch() != nullptr)
    bridge::program_libtorch()->set_seed(info_.seed);
}

void Identity::note_seed() {
  if (seed_is_given_ || bridge::program_libtorch() == nullptr) return;
  info_.has_seed = 1;
  info_.seed = bridge::program_libtorch()->seed();
}

}  // namespace looptap::runtime
