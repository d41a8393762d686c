#include "registry/plan.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <looptap/plugin/files/home_folder.hpp>
#include <looptap/plugin/files/names.hpp>
#include <numeric>

#include "base/log.hpp"
#include "config/composer.hpp"
#include "config/composer_monitors.hpp"
#include "config/document.hpp"
#include "config/inherits.hpp"
#include "config/overlay.hpp"
#include "config/scalars.hpp"
#include "config/source_keys.hpp"
#include "registry/catalog.hpp"
#include "registry/checks.hpp"
#include "registry/entry_checker.hpp"
#include "registry/keys.hpp"

namespace looptap::registry {
namespace {

namespace fs = std::filesystem;
using config::Diagnostics;
using config::Node;

std::uint32_t read_if_exists(const std::string& word) {
  if (word == "resume") return LOOPTAP_IF_EXISTS_RESUME;
  return word == "overwrite" ? LOOPTAP_IF_EXISTS_OVERWRITE : LOOPTAP_IF_EXISTS_ERROR;
}

void read_top_level(const Node& config, Plan& plan, Diagnostics& diagnostics) {
  Node& values = plan.resolved = config::check_block(
      config, top_level_options(), {"the config", top_level_blocks()}, diagnostics);

  if (const Node& name = *values.find("run_name"); !name.is_null()) {
    const fs::path path = name.text;
    if (path.is_absolute() || std::count(path.begin(), path.end(), "..") > 0) {
      diagnostics.error(name.origin,
                        "'run_name' must stay inside 'output_dir'; put the path in 'output_dir'");
    }
    plan.run_name = name.text;
  }
  const Node& output_dir = *values.find("output_dir");
  plan.output_dir = output_dir.is_null() ? "/dev/null" : expand_home(output_dir.text);
  plan.has_files = !output_dir.is_null() && as_bool(values, "enabled");
  plan.infers = as_bool(values, "infer");
  plan.step_optimizer = config::parse_int(values.find("step_optimizer")->text);
  plan.thin_out_after = config::parse_int(values.find("thin_out_after")->text);
  plan.watch_budget = as_float(values, "watch_budget");
  plan.description = values.find("description")->text;
  plan.experiment = values.find("experiment")->text;
  plan.seed = config::parse_unsigned(values.find("seed")->text);
  const auto* level = std::ranges::find(base::log_level_names, values.find("log_level")->text);
  plan.log_level = 10 * static_cast<std::uint32_t>(1 + (level - base::log_level_names.begin()));
  plan.if_exists = read_if_exists(values.find("if_exists")->text);
  plan.close_timeout = decltype(plan.close_timeout)(as_float(values, "close_timeout_seconds"));
  for (Node& folder : values.find("plugin_paths")->children) {
    const fs::path path = config::path_beside_origin(folder);
    folder.text = fs::absolute(path.empty() ? "." : path).lexically_normal().string();
    plan.plugin_paths.emplace_back(folder.text);
  }
  if (const Node* variables = config.find("variables")) {
    if (!variables->is_map() && !variables->is_null()) {
      diagnostics.error(variables->origin,
                        "'variables' takes 'key: value' pairs, but has " + variables->describe());
    }
    values.set("variables", *variables);
  }
}

/// In the order of `names`.
std::vector<Node> take_sources(Node& profiler, const std::vector<std::string>& names,
                               Diagnostics& diagnostics) {
  // Longer names take their keys first: `gpu_power_limit` belongs to gpu_power and not to gpu.
  std::vector<std::size_t> order(names.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(), [&](std::size_t i) { return names[i].size(); });
  std::vector<Node> sources(names.size());
  for (const std::size_t i : order)
    sources[i] = config::take_source(profiler, names[i], diagnostics);
  std::erase_if(sources, [](const Node& source) {
    return source.children.empty() && std::ranges::count(config::composer_sources, source.key) == 0;
  });
  return sources;
}

void read_profiler(Node profiler, bool run_is_on, Plan& plan, EntryChecker& checker,
                   Diagnostics& diagnostics) {
  const Node as_written = profiler;
  config::BlockContext context{"'profiler'", {"prof_schedule", "prof_trace_handlers"}};
  const auto unknown_keys = [&] {
    std::vector<std::string> keys = profiler.keys();
    std::erase_if(keys, [&](const std::string& key) {
      return std::ranges::count(context.other_keys, key) > 0 ||
             std::ranges::count(profiler_options(), key, &config::Option::name) > 0;
    });
    return keys;
  };
  std::vector<Node> sources =
      take_sources(profiler, checker.find_sources(unknown_keys()), diagnostics);
  // Listing the sources' keys loads them, so it is done only to suggest a fix for a typo.
  if (!unknown_keys().empty()) {
    for (const Node& source : sources) checker.list_source_keys(source.key, context.other_keys);
  }
  Node resolved = config::check_block(profiler, profiler_options(), context, diagnostics);
  if (!profiler.is_map()) return;

  const bool on = run_is_on && as_bool(resolved, "enabled");
  if (!on && !checker.checks_what_is_off()) {
    plan.resolved.set("profiler", as_written);
    return;
  }
  Node& schedule = resolved.set("prof_schedule", *profiler.find("prof_schedule"));
  plan.schedule = checker.check_schedule(schedule);
  Node& handlers = resolved.set("prof_trace_handlers", *profiler.find("prof_trace_handlers"));
  plan.handlers = checker.check_list(handlers, Kind::trace_handler);
  for (Node& source : sources) {
    if (auto entry = checker.check_source(std::move(source), resolved))
      plan.sources.push_back(std::move(*entry));
  }
  plan.module_spans = on && as_bool(resolved, "module_spans");
  plan.device_time = as_bool(resolved, "device_time");
  plan.resolved.set("profiler", std::move(resolved));
  if (!on) {
    plan.schedule.reset();
    plan.handlers.clear();
    plan.sources.clear();
  }
}

void read_callbacks(Node& list, bool on, Plan& plan, EntryChecker& checker) {
  if (!on && !checker.checks_what_is_off()) return;
  std::vector<Entry> entries = checker.check_list(list, Kind::callback);
  if (on) std::ranges::move(entries, std::back_inserter(plan.callbacks));
}

void read_debugging(const Node& debugging, bool run_is_on, Plan& plan, EntryChecker& checker,
                    Diagnostics& diagnostics) {
  Node& resolved = plan.resolved.set(
      "debugging", config::check_block(debugging, debugging_options(),
                                       {"'debugging'", {"forward_hooks"}}, diagnostics));
  const bool on = run_is_on && as_bool(resolved, "enabled");
  plan.enable_determinism = on && as_bool(resolved, "enable_determinism");
  if (plan.enable_determinism) {
    checker.require(LOOPTAP_TENSORS, resolved.find("enable_determinism")->origin,
                    "'enable_determinism'");
  }
  if (const Node* hooks = debugging.find("forward_hooks")) {
    read_callbacks(resolved.set("forward_hooks", *hooks), on, plan, checker);
  }
}

/// An artifact name such as s3://bucket/key brings in the store of that name, unless one is listed.
void read_stores(const Node* given, bool on, Plan& plan, EntryChecker& checker) {
  if (given != nullptr) {
    Node& listed = plan.resolved.set("stores", *given);
    if (on || checker.checks_what_is_off()) plan.stores = checker.check_list(listed, Kind::store);
  }
  Node implied = Node::of(Node::Kind::map);
  const auto imply = [&](const Node& option) {
    const std::string scheme(option.key.ends_with("artifact_name") ? detail::scheme_of(option.text)
                                                                   : "");
    const auto takes_it = [&](const Entry& store) {
      return std::ranges::count(store.plugin->schemes, scheme) > 0;
    };
    if (scheme.empty() || std::ranges::any_of(plan.stores, takes_it) ||
        (given != nullptr && given->find(scheme) != nullptr))
      return;
    implied.set(scheme, Node::of(Node::Kind::null, option.origin));
  };
  for (const auto* entries : {&plan.handlers, &plan.sources, &plan.callbacks}) {
    for (const Entry& entry : *entries) std::ranges::for_each(entry.values.children, imply);
  }
  for (Entry& store : checker.check_list(implied, Kind::store))
    plan.stores.emplace_back(std::move(store)).is_implied = true;
  if (!plan.has_files) plan.stores.clear();
}

/// Whether the config says anything of this callback, even that it is off.
bool mentions(const Node& config, const std::string& name) {
  for (const std::string list : {"callbacks", "debugging.forward_hooks", "profiler"}) {
    const Node* block = config.find_path(list);
    for (const std::string& key : block != nullptr ? block->keys() : std::vector<std::string>()) {
      if (config::plugin_name(key) == name ||
          (list == "profiler" && config::is_key_of_source(key, name)))
        return true;
    }
  }
  return false;
}

/// Switches on what records the topics of the rules that the config asks for, and what runs them.
void add_recorders(const Checks& checks, const Node& config, Plan& plan,
                   const EntryChecker& checker) {
  std::vector<std::string> names;
  for (const ChosenRule& rule : checks.rules) {
    if (!rule.runs() || (rule.use == ChosenRule::Use::by_default && !checks.fail_on)) continue;
    for (const looptap_need& need : std::span(rule.declared().needs, rule.declared().need_count)) {
      if (need.recorder != nullptr && std::ranges::count(names, need.recorder) == 0)
        names.emplace_back(need.recorder);
    }
  }
  names.emplace_back(config::reporting_callback);
  for (const std::string& name : names) {
    if (mentions(config, name)) continue;
    std::optional<Entry> entry = checker.imply_callback(name, config.find("checks")->key_origin);
    if (!entry) continue;
    std::vector<Entry>& entries = entry->plugin->is_trace_source() ? plan.sources : plan.callbacks;
    // Callbacks close in order, and the report should have the recorders' last facts.
    const auto report = std::ranges::find_if(
        entries, [](const Entry& each) { return each.plugin->name == config::reporting_callback; });
    entries.insert(report, std::move(*entry));
  }
}

/// For `output_dir: null`. It warns, since the value may have been left blank by mistake.
void leave_out_writers(Plan& plan) {
  std::string names;
  for (auto* entries : {&plan.handlers, &plan.sources, &plan.callbacks}) {
    std::erase_if(*entries, [&](const Entry& entry) {
      if (entry.plugin->writes_files()) names += (names.empty() ? "" : ", ") + entry.label;
      return entry.plugin->writes_files();
    });
  }
  if (!names.empty())
    plan.warnings.push_back("'output_dir' is null, so these are left out: " + names);
}

Plan check_config(Node config, Purpose purpose, Diagnostics& diagnostics) {
  Plan plan;
  read_top_level(config, plan, diagnostics);
  if (const Node* checks = config.find("checks")) plan.resolved.set("checks", *checks);
  if (purpose == Purpose::find_plugins || purpose == Purpose::judge) return plan;
  const bool on = as_bool(plan.resolved, "enabled");
  EntryChecker checker(Catalog(plan.plugin_paths), purpose, diagnostics);
  config::translate_monitors(config, checker.catalog().names(), diagnostics);
  if (const Node* profiler = config.find("profiler")) {
    read_profiler(*profiler, on, plan, checker, diagnostics);
  }
  if (const Node* debugging = config.find("debugging")) {
    read_debugging(*debugging, on, plan, checker, diagnostics);
  }
  if (const Node* callbacks = config.find("callbacks")) {
    read_callbacks(plan.resolved.set("callbacks", *callbacks), on, plan, checker);
  }
  if (Node* block = plan.resolved.find("checks")) {
    const Checks checks = read_checks(*block, checker, diagnostics);
    plan.has_gate = on && checks.has_gate;
    if (on && plan.has_files) add_recorders(checks, config, plan, checker);
  }
  if (!plan.has_files) leave_out_writers(plan);
  read_stores(config.find("stores"), on, plan, checker);
  return plan;
}

}  // namespace

bool Entry::runs_on(std::int64_t rank) const {
  const Node* ranks = values.find("ranks");
  return ranks == nullptr || ranks->is_null() ||
         std::ranges::count(ranks->children, std::to_string(rank), &Node::text) > 0;
}

std::optional<bool> Entry::full_steps_only() const {
  const Node* value = values.find("full_steps_only");
  return value != nullptr ? config::parse_bool(value->text) : std::nullopt;
}

bool Entry::is_guard() const {
  const char* option = plugin->descriptor.guard_option;
  return plugin->is_guard() && (option == nullptr || as_bool(values, option));
}

bool Plan::has_guard() const { return std::ranges::any_of(callbacks, &Entry::is_guard); }

Plan make_plan(const Node& root, const ConfigOptions& options, Purpose purpose) {
  Diagnostics diagnostics;
  const config::Document document(root, options.section, diagnostics);
  const auto variable = [&](const char* name) {
    return purpose == Purpose::change || purpose == Purpose::judge ? "" : config::environment(name);
  };
  const std::string chosen =
      options.experiment.empty() ? variable("LOOPTAP_EXPERIMENT") : options.experiment;
  Plan plan =
      check_config(document.resolve(chosen, variable("LOOPTAP_SET"), options.set, diagnostics),
                   purpose, diagnostics);
  std::ranges::copy(diagnostics.warnings(), std::back_inserter(plan.warnings));
  if (purpose == Purpose::validate && chosen.empty()) {
    for (const std::string& experiment : document.experiments()) {
      check_config(document.resolve(experiment, variable("LOOPTAP_SET"), options.set, diagnostics),
                   purpose, diagnostics);
    }
  }
  diagnostics.throw_if_failed();
  return plan;
}

Plan load_plan(const fs::path& file, const ConfigOptions& options, Purpose purpose) {
  Diagnostics diagnostics;
  Plan plan = make_plan(config::read_file(expand_home(file), diagnostics), options, purpose);
  std::error_code missing;
  plan.is_built_in = fs::equivalent(expand_home(file), base::shipped_config(), missing);
  return plan;
}

}  // namespace looptap::registry
