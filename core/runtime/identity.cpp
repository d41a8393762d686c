#include "runtime/identity.hpp"

#include <fmt/format.h>

#include <cstring>
#include <random>

#include "config/document.hpp"
#include "config/scalars.hpp"
#include "formats/local_time.hpp"
#include "link/torch_link.hpp"

namespace looptap::runtime {
namespace {

std::int64_t from_launcher(const char* variable, std::int64_t lowest) {
  const std::string text = config::environment(variable);
  const std::optional<std::int64_t> value = text.empty() ? lowest : config::parse_int(text);
  if (!value || *value < lowest) {
    throw ConfigError(
        fmt::format("the variable {} must be a whole number of at least {}, but is '{}'", variable,
                    lowest, text));
  }
  return *value;
}

}  // namespace

std::string unique_name(std::int64_t time_ns) {
  return fmt::format("{}-{:06x}", formats::local_time(time_ns, "%Y%m%d-%H%M%S"),
                     std::random_device()() & 0xFFFFFF);
}

Identity::Identity(const registry::Plan& plan, std::int64_t start_ns)
    : name_(plan.run_name ? *plan.run_name : unique_name(start_ns)),
      output_dir_(std::filesystem::absolute(plan.output_dir).lexically_normal().string()),
      folder_((std::filesystem::path(output_dir_) / name_).string()),
      description_(plan.description),
      seed_is_given_(plan.seed.has_value()) {
  info_.size = sizeof(info_);
  info_.if_exists = plan.if_exists;
  info_.name = name_.c_str();
  info_.output_dir = output_dir_.c_str();
  info_.folder = folder_.c_str();
  info_.start_ns = start_ns;
  info_.world_size = info_.local_world_size = 1;
  info_.has_files = plan.has_files ? 1 : 0;
  info_.has_seed = seed_is_given_ ? 1 : 0;
  info_.seed = plan.seed.value_or(0);
  info_.description = description_.c_str();
  info_.version = LOOPTAP_VERSION;
  const link::LibTorch* libtorch = link::program_libtorch();
  info_.libtorch_version =
      libtorch != nullptr ? libtorch->extension_id + std::strlen(LOOPTAP_LIBTORCH_PREFIX) : "";
  note_seed();
  if (plan.is_idle()) return;

  info_.rank = from_launcher("RANK", 0);
  info_.local_rank = from_launcher("LOCAL_RANK", 0);
  info_.node_rank = from_launcher("GROUP_RANK", 0);
  info_.world_size = from_launcher("WORLD_SIZE", 1);
  info_.local_world_size = from_launcher("LOCAL_WORLD_SIZE", 1);
  if (info_.world_size > 1 && !plan.run_name) {
    throw ConfigError(plan.resolved.origin.str() +
                      ": with several ranks, set 'run_name' so that they share one run folder");
  }
}

void Identity::apply_seed() const {
  if (seed_is_given_ && link::program_libtorch() != nullptr)
    link::program_libtorch()->set_seed(info_.seed);
}

void Identity::note_seed() {
  if (seed_is_given_ || link::program_libtorch() == nullptr) return;
  info_.has_seed = 1;
  info_.seed = link::program_libtorch()->seed();
}

}  // namespace looptap::runtime
