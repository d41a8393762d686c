// The commands of `looptap`, one file each. They throw ConfigError for wrong usage or a wrong
// config, and anything else for a failure.
#pragma once

#include <cstdint>
#include <looptap/run/config.hpp>
#include <string>
#include <vector>

namespace looptap::cli {

struct ConfigArgs {
  std::string file;
  ConfigOptions options;
};

struct ScheduleArgs {
  std::int64_t batches = 0;
  std::int64_t epochs = 1;
  std::int64_t resume_at = 0;
  double step_seconds = 1;
};

void validate(const ConfigArgs& config, bool json);
void schedule(const ConfigArgs& config, const ScheduleArgs& args, bool json);
/// `config.file` may be empty.
void plugins(const ConfigArgs& config, const std::string& name, bool json);
void schema(const ConfigArgs& config);
void new_plugin(const std::string& folder, const std::string& kind);
[[noreturn]] void run(const ConfigArgs& config, const std::vector<std::string>& command);
/// False if a handler failed.
bool replay(const ConfigArgs& config, const std::vector<std::string>& traces,
            const std::string& output_dir);

}  // namespace looptap::cli
