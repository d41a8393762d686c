// What several commands need.
#pragma once

#include <looptap/event.hpp>
#include <nlohmann/json_fwd.hpp>

#include "base/installation.hpp"
#include "cli/commands.hpp"
#include "registry/instance.hpp"
#include "registry/plan.hpp"

namespace looptap::cli {

using Json = nlohmann::ordered_json;

/// Text without quotes becomes a number or a bool where it spells one.
Json to_json(const config::Node& node);
void print_json(const Json& json);

void print_warnings(const std::vector<std::string>& warnings);
/// Every plugin that loads, from the config's folders too if there is one. Warns of the others.
std::vector<const registry::Plugin*> installed_plugins(const ConfigArgs& config,
                                                       const std::string& only = "");
/// The rules of the built-in checks, and then of these plugins. Those on training come first.
std::vector<const registry::Plugin*> rules_in(const std::vector<const registry::Plugin*>& plugins);

Json options_to_json(const std::vector<config::Option>& options);
void print_options(const std::vector<config::Option>& options);

/// Creates and starts a plugin outside any run. `run` must outlive it. Throws ConfigError.
std::shared_ptr<registry::Instance> start_alone(const registry::Entry& entry,
                                                const looptap_run_info& run);

/// The program takes this process over, so its output, signals and exit status are its own.
/// `file` is what to run, if that is not the command's first word.
[[noreturn]] void exec_program(std::vector<std::string> command, const std::string& file = "");

}  // namespace looptap::cli
