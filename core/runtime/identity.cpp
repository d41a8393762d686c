#include "runtime/identity.hpp"

#include <fmt/format.h>

#include <array>
#include <ctime>
#include <random>

#include "config/document.hpp"
#include "config/scalars.hpp"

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
  const std::time_t seconds = time_ns / 1'000'000'000;
  std::tm local{};
  localtime_r(&seconds, &local);
  std::array<char, 32> time{};
  std::strftime(time.data(), time.size(), "%Y%m%d-%H%M%S", &local);
  return fmt::format("{}-{:06x}", time.data(), std::random_device()() & 0xFFFFFF);
}

Identity::Identity(const registry::Plan& plan, std::int64_t start_ns)
    : name_(plan.run_name ? *plan.run_name : unique_name(start_ns)),
      output_dir_(std::filesystem::absolute(plan.output_dir).lexically_normal().string()),
      folder_((std::filesystem::path(output_dir_) / name_).string()) {
  info_.size = sizeof(info_);
  info_.if_exists = plan.if_exists;
  info_.name = name_.c_str();
  info_.output_dir = output_dir_.c_str();
  info_.folder = folder_.c_str();
  info_.start_ns = start_ns;
  info_.world_size = info_.local_world_size = 1;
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

}  // namespace looptap::runtime
