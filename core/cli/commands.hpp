// The commands of `looptap`, one file each. They throw ConfigError for wrong usage or a wrong
// config, and anything else for a failure.
#pragma once

#include <cstdint>
#include <looptap/run/config.hpp>
#include <optional>
#include <string>
#include <vector>

#include "registry/checks.hpp"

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

struct DiffArgs {
  std::string a;
  std::string b;
  double rtol = 1e-4;
  double atol = 1e-5;
  bool strict = false;
};

struct InspectArgs {
  std::string model;
  std::vector<std::string> inputs;
  std::string libtorch;
  std::string device = "cpu";
  std::int64_t iterations = 10;
  std::int64_t warmup = 5;
  std::int64_t min_depth = 0;
  std::int64_t max_depth = 5;
  bool forward_only = false;
};

struct CtlArgs {
  std::string folder;
  std::string command;
  std::int64_t steps = 5;
  bool operators = false;
  std::vector<std::string> words;  // the assignments of `set`, or what follows a plugin's command
  double timeout = 300;
};

struct CompareArgs {
  std::optional<double> fail_if_slower;
  std::optional<double> fail_if_larger;
  std::string output;
};

struct SweepArgs {
  std::vector<std::string> experiments;  // all, if it is empty
  std::vector<std::string> command;
  bool children = false;
};

struct TuneArgs {
  std::string config;  // may be empty
  std::string output = "tuned.yaml";
  bool is_exact = false;
  bool allows_lower_precision = false;
  double seconds = 1;
  bool children = false;
  std::vector<std::string> command{};
};

struct WatchArgs {
  std::string folder;
  double interval = 1;
  bool once = false;
};

void validate(const ConfigArgs& config, bool json);
void schedule(const ConfigArgs& config, const ScheduleArgs& args, bool json);
/// `config.file` may be empty.
void plugins(const ConfigArgs& config, const std::string& name, bool json);
/// Lists the rules, or explains the one with this id.
void explain(const ConfigArgs& config, const std::string& id, bool json);
void schema(const ConfigArgs& config);
void new_plugin(const std::string& folder, const std::string& kind, const std::string& language);
/// `target` is a program, a LibTorch's folder, or empty. False if something stands in the way.
bool doctor(const std::string& target, bool builds, bool json);
void init(const std::string& file);
/// `config.file` may be empty.
[[noreturn]] void run(ConfigArgs config, std::vector<std::string> command, bool children);
/// For a process under `run --children` that uses LibTorch: starts it again, with looptap loaded.
[[noreturn]] void observe_child(const std::string& file, const std::vector<std::string>& command);
/// For a script: the file to load for the torch in this folder. It is built if need be.
void print_binding(const std::string& torch);
/// False if a handler failed.
bool replay(const ConfigArgs& config, const std::vector<std::string>& traces,
            const std::string& output_dir);
/// False if a rank is dead.
bool ctl(const CtlArgs& args, bool json);
/// Help text on the commands that the installed plugins add to `ctl`.
std::string plugin_commands_help();
/// Reports on the last folder. With two, it also compares that one with the first. False
/// if the run fails its gate.
bool report(const std::vector<std::string>& folders, const registry::CheckChoices& choices,
            const std::string& output, bool json);
/// False if a run is past a limit.
bool compare(const std::vector<std::string>& folders, const CompareArgs& args, bool json);
/// False if an experiment failed, or is past a limit.
bool sweep(const ConfigArgs& config, const SweepArgs& args, CompareArgs comparing, bool json);
void tune(const TuneArgs& args, bool json);
/// False if the job died.
bool watch(const WatchArgs& args);
void merge(const std::vector<std::string>& inputs, const std::string& output);
/// False if they differ.
bool diff(const DiffArgs& args, bool json);
[[noreturn]] void inspect(const InspectArgs& args, bool json);

}  // namespace looptap::cli
