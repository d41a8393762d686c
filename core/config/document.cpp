#include "config/document.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <boost/algorithm/string/classification.hpp>
#include <boost/algorithm/string/split.hpp>
#include <cstdlib>

#include "config/assignments.hpp"
#include "config/composer.hpp"
#include "config/inherits.hpp"
#include "config/interpolate.hpp"
#include "config/overlay.hpp"
#include "config/withheld.hpp"
#include "config/yaml_reader.hpp"
#include "support/text/text.hpp"

namespace looptap::config {
namespace {

/// Whether a section is that block of a config, and not a whole config.
bool is_block(const Node& section) {
  const auto has = [&](const char* key) { return section.find(key) != nullptr; };
  return section.key == "profiler" ||
         (section.key == "callbacks" &&
          std::ranges::none_of(std::array{"profiler", "debugging", "callbacks"}, has));
}

std::optional<Node> pick_section(const Node& file, const std::string& section) {
  if (section.empty()) return file;
  const Node* block = file.find_path(section);
  if (block == nullptr) return std::nullopt;
  return is_block(*block) ? wrap(block->key, *block) : *block;
}

/// The names in "a+b" or "a,b", unless a key of `map` is spelt just so.
std::vector<std::string> names_in(const std::string& text, const Node& map) {
  std::vector<std::string> names{text};
  if (map.find_path(text) == nullptr && map.find(text) == nullptr)
    boost::split(names, text, boost::is_any_of("+,"));
  return names;
}

/// Applies an experiment or an override. The default handlers are filled in first, so that it can
/// name them.
void apply(Node& config, Node layer, Diagnostics& diagnostics) {
  translate_dialects(layer, diagnostics);
  if (const Node* profiler = layer.find("profiler"); profiler != nullptr) {
    if (config.find("profiler") == nullptr) {
      config.set("profiler", Node::of(Node::Kind::map, profiler->key_origin));
    }
    add_profiler_defaults(*config.find("profiler"));
  }
  overlay(config, std::move(layer));
}

void require_map(const Node& node, const std::string& what, Diagnostics& diagnostics) {
  if (node.is_map() || node.is_null()) return;
  diagnostics.fatal(node.origin,
                    fmt::format("{} takes 'key: value' pairs, but has {}", what, node.describe()));
}

}  // namespace

Document::Document(const Node& root, const std::string& section, Diagnostics& diagnostics)
    : config_(Node::of(Node::Kind::map, root.origin)) {
  for (const std::string& each : names_in(section, root)) add_section(root, each, diagnostics);
  experiments_ = config_.take("experiments").value_or(Node{});
  require_map(experiments_, "'experiments'", diagnostics);
  for (const Node& experiment : experiments_.children) {
    require_map(experiment, fmt::format("experiment '{}'", experiment.key), diagnostics);
    if (const Node* nested = experiment.find("experiments")) {
      diagnostics.fatal(nested->key_origin, "an experiment cannot have experiments of its own");
    }
  }
}

void Document::add_section(const Node& root, const std::string& section, Diagnostics& diagnostics) {
  bool found = false;
  for (Node& file : expand_inherits(root, section, diagnostics)) {
    if (std::optional<Node> layer = pick_section(file, section)) {
      found = true;
      report_problems(*layer, diagnostics);
      require_map(*layer, "a config", diagnostics);
      translate_dialects(*layer, diagnostics);
      overlay(config_, std::move(*layer));
    }
    overlay(whole_file_, std::move(file));
  }
  if (!found) {
    diagnostics.fatal(
        Origin::named(*config_.origin.source),
        fmt::format("there is no section '{}'; {}", section, suggest(section, whole_file_.keys())));
  }
}

std::string Document::apply_experiments(Node& config, std::string names,
                                        Diagnostics& diagnostics) const {
  const std::optional<Node> own = config.take("experiment");
  if (own && !own->is_scalar() && !own->is_null()) {
    diagnostics.error(own->key_origin,
                      "'experiment' takes a name; to define experiments, write 'experiments'");
  } else if (own && names.empty()) {
    // A resolved config has no experiments left to apply, and only keeps their names.
    if (experiments_.children.empty() && !own->text.empty()) return own->text;
    names = own->text;
  }
  if (names.empty()) return no_experiment;
  std::string applied;
  for (const std::string& name : names_in(names, experiments_)) {
    applied += (applied.empty() ? "" : "+") + name;
    if (const Node* chosen = experiments_.find(name)) {
      apply(config, *chosen, diagnostics);
    } else if (name != no_experiment) {
      diagnostics.error(
          experiments_.is_map() ? experiments_.key_origin : Origin::named(*config_.origin.source),
          fmt::format("there is no experiment '{}'; {}", name,
                      experiments_.children.empty() ? "add it under 'experiments:'"
                                                    : suggest(name, experiments())));
    }
  }
  return applied;
}

std::vector<std::string> Document::experiments() const { return experiments_.keys(); }

Node Document::resolve(const std::string& experiment, const std::string& from_variable,
                       const std::vector<std::string>& assignments,
                       Diagnostics& diagnostics) const {
  Node config = config_;
  const Node name = Node::string(apply_experiments(config, experiment, diagnostics), config.origin);
  const auto assign = [&](const std::vector<std::string>& all, const std::string& flag) {
    for (const std::string& assignment : all) {
      std::optional<Node> layer = parse_assignment(assignment, flag, diagnostics);
      if (!layer) continue;
      if (layer->find("experiments") != nullptr || layer->find("inherits") != nullptr) {
        diagnostics.error(layer->origin, "this key can be given only in a file");
        continue;
      }
      if (layer->find("experiment") != nullptr) {
        diagnostics.error(layer->origin, "choose it with --experiment, or LOOPTAP_EXPERIMENT");
        continue;
      }
      apply(config, std::move(*layer), diagnostics);
    }
  };
  assign(split_assignments(from_variable), "LOOPTAP_SET");
  assign(assignments, "--set");

  // Where the config is a section, ${experiment} may be a key of the larger file's own.
  if (config_.find("experiment") != nullptr || whole_file_.find("experiment") == nullptr)
    config.set("experiment", name);
  config = interpolate(config, whole_file_, diagnostics);
  config.set("experiment", name);
  learn_secrets(whole_file_);
  learn_secrets(config);
  translate_dialects(config, diagnostics);  // a reference may have brought in a whole block
  if (Node* profiler = config.find("profiler")) add_profiler_defaults(*profiler);
  return config;
}

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace looptap::config
