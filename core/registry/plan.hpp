// A checked config: the plugins to run, loaded, each with its options.
#pragma once

#include <chrono>
#include <filesystem>
#include <looptap/run/config.hpp>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "config/node.hpp"
#include "registry/plugin.hpp"

namespace looptap::registry {

struct Entry {
  const Plugin* plugin = nullptr;
  std::string label;   // as the config names it: "json+2"
  std::string prefix;  // what the config puts before its options' names
  config::Origin origin;
  config::Node values;                    // a canonical value for each option, the host's too
  std::shared_ptr<const Entry> schedule;  // null if it follows the profiler's

  std::string key{};        // unique among all entries: "callbacks.json+2"
  bool is_implied = false;  // a store that is not listed, but that an artifact name's scheme needs

  bool runs_on(std::int64_t rank) const;
  /// Empty if the config leaves that to the callback.
  std::optional<bool> full_steps_only() const;
  /// Whether its failure is meant to stop the loop.
  bool is_guard() const;
  /// "trace handler 'json+2'"
  std::string title() const { return kind_words(plugin->kind) + " '" + label + "'"; }
};

struct Plan {
  std::optional<std::string> run_name;
  std::filesystem::path output_dir = ".";
  bool has_files = false;  // without a config, or with `output_dir: null`, nothing is written
  std::string description;
  std::string experiment;  // "a+b", or "default"
  std::optional<std::uint64_t> seed;
  std::uint32_t log_level = LOOPTAP_LOG_INFO;
  std::uint32_t if_exists = LOOPTAP_IF_EXISTS_ERROR;
  std::vector<std::filesystem::path> plugin_paths;
  std::chrono::duration<double> close_timeout{60};

  std::optional<Entry> schedule;  // the profiler's
  std::vector<Entry> handlers;
  std::vector<Entry> sources;    // the trace sources under `profiler:`
  std::vector<Entry> callbacks;  // the debugging hooks first
  std::vector<Entry> stores;
  std::optional<std::int64_t> step_optimizer;
  std::optional<std::int64_t> thin_out_after;
  double watch_budget = 0;
  bool module_spans = false;
  bool device_time = true;
  bool infers = true;
  bool enable_determinism = false;
  bool has_gate = false;     // `checks.fail_on` is set
  bool is_built_in = false;  // its file is the config that `looptap run` uses if it is given none

  config::Node resolved;  // with defaults filled in; it loads as the same plan
  std::vector<std::string> warnings;

  bool is_idle() const {
    return handlers.empty() && sources.empty() && callbacks.empty() && stores.empty();
  }
  bool has_guard() const;
  /// Whether the program should rather train unobserved than be refused.
  bool is_best_effort() const { return is_built_in && !has_guard() && !has_gate; }
};

enum class Purpose : std::uint8_t {
  run,           // load only what will be used, and check it against this program
  change,        // like `run`, for a running job; LOOPTAP_SET and LOOPTAP_EXPERIMENT are ignored
  tool,          // like `run`, but the command is checking it for another program
  validate,      // like `tool`, and also every experiment and all that is switched off
  find_plugins,  // read no further than plugin_paths
  judge,         // like `find_plugins`, for a stored run, and so without those two variables
};

/// Throws a ConfigError that lists all that is wrong.
Plan make_plan(const config::Node& root, const ConfigOptions& options, Purpose purpose);
Plan load_plan(const std::filesystem::path& file, const ConfigOptions& options, Purpose purpose);

}  // namespace looptap::registry
