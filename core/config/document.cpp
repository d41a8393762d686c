#include "config/document.hpp"

#include <fmt/format.h>

#include <cstdlib>

#include "base/text.hpp"
#include "config/assignments.hpp"
#include "config/composer.hpp"
#include "config/inherits.hpp"
#include "config/interpolate.hpp"
#include "config/overlay.hpp"
#include "config/yaml_reader.hpp"

namespace looptap::config {
namespace {

std::optional<Node> pick_section(const Node& file, const std::string& section) {
  if (section.empty()) return file;
  const Node* block = file.find_path(section);
  if (block == nullptr) return std::nullopt;
  return block->key == "profiler" ? wrap("profiler", *block) : *block;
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

Document::Document(Node root, const std::string& section, Diagnostics& diagnostics)
    : config_(Node::of(Node::Kind::map, root.origin)) {
  bool found = false;
  for (Node& file : expand_inherits(std::move(root), section, diagnostics)) {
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
    diagnostics.fatal(Origin::named(*config_.origin.source),
                      fmt::format("there is no section '{}'; {}", section,
                                  base::suggest(section, whole_file_.keys())));
  }
  experiments_ = config_.take("experiments").value_or(Node{});
  require_map(experiments_, "'experiments'", diagnostics);
  for (const Node& experiment : experiments_.children) {
    require_map(experiment, fmt::format("experiment '{}'", experiment.key), diagnostics);
    if (const Node* nested = experiment.find("experiments")) {
      diagnostics.fatal(nested->key_origin, "an experiment cannot have experiments of its own");
    }
  }
}

std::vector<std::string> Document::experiments() const { return experiments_.keys(); }

Node Document::resolve(const std::string& experiment, const std::string& from_variable,
                       const std::vector<std::string>& assignments,
                       Diagnostics& diagnostics) const {
  Node config = config_;
  if (const Node* chosen = experiments_.find(experiment)) {
    apply(config, *chosen, diagnostics);
  } else if (!experiment.empty()) {
    diagnostics.error(
        experiments_.is_map() ? experiments_.key_origin : Origin::named(*config_.origin.source),
        fmt::format("there is no experiment '{}'; {}", experiment,
                    experiments_.children.empty() ? "add it under 'experiments:'"
                                                  : base::suggest(experiment, experiments())));
  }
  const auto assign = [&](const std::vector<std::string>& all, const std::string& flag) {
    for (const std::string& assignment : all) {
      std::optional<Node> layer = parse_assignment(assignment, flag, diagnostics);
      if (!layer) continue;
      if (layer->find("experiments") != nullptr || layer->find("inherits") != nullptr) {
        diagnostics.error(layer->origin, "this key can be given only in a file");
        continue;
      }
      apply(config, std::move(*layer), diagnostics);
    }
  };
  assign(split_assignments(from_variable), "LOOPTAP_SET");
  assign(assignments, "--set");

  config = interpolate(config, whole_file_, diagnostics);
  translate_dialects(config, diagnostics);  // a reference may have brought in a whole block
  if (Node* profiler = config.find("profiler")) add_profiler_defaults(*profiler);
  return config;
}

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace looptap::config
