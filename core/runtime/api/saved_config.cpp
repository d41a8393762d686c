// A program's own settings, as a JSON file in the run folder.
#include <fstream>
#include <looptap/plugin/files/atomic_file.hpp>
#include <looptap/plugin/files/home_folder.hpp>
#include <looptap/plugin/json.hpp>
#include <looptap/run/run.hpp>

#include "config/assignments.hpp"
#include "config/document.hpp"
#include "config/interpolate.hpp"
#include "config/overlay.hpp"
#include "config/withheld.hpp"
#include "runtime/api/session.hpp"
#include "support/text/shallow_json.hpp"

namespace looptap {
namespace {

config::Node to_node(const nlohmann::json& json, const config::Origin& origin) {
  using config::Node;
  if (json.is_null()) return Node::of(Node::Kind::null, origin);
  if (json.is_string()) return Node::string(json.get<std::string>(), origin);
  if (json.is_primitive()) return Node::plain(json.dump(), origin);
  Node node = Node::of(json.is_object() ? Node::Kind::map : Node::Kind::list, origin);
  for (const auto& [key, value] : json.items()) {
    node.children.push_back(to_node(value, origin));
    if (json.is_object()) node.children.back().key = key;
    node.children.back().key_origin = origin;
  }
  return node;
}

/// A saved text is literal, unless it names a secret.
bool has_references(std::string_view text) {
  return text.find("${env:") != text.npos || text.find("${withheld}") != text.npos ||
         text.find("${variables.") != text.npos;
}

config::Node to_node(const looptap_value& value) {
  if (value.type == LOOPTAP_TEXT) return config::Node::string(value.text);
  config::Node node = config::Node::of(config::Node::Kind::list);
  for (std::uint32_t i = 0; value.type == LOOPTAP_LIST && i < value.count; ++i)
    node.children.push_back(to_node(value.items[i]));
  return node;
}

/// `saved` is to_node(value), without its secrets.
void append_saved(std::string& out, const looptap_value& value, const config::Node& saved) {
  if (value.type == LOOPTAP_TEXT)
    return append_json_string(out, has_references(saved.text) ? saved.text : value.text);
  if (value.type != LOOPTAP_LIST) return append_json_value(out, value);
  out += '[';
  for (std::uint32_t i = 0; i < value.count; ++i)
    append_saved(out += i > 0 ? "," : "", value.items[i], saved.children.at(i));
  out += ']';
}

/// Escapes the literal texts. A value with a secret gives way to the one in `given`, if any.
bool prepare_references(config::Node& node, const config::Node* given) {
  bool names_secret = has_references(node.text);
  if (!names_secret) node.text = config::escape_references(node.text);
  for (config::Node& child : node.children) {
    const config::Node* own = given != nullptr ? given->find(child.key) : nullptr;
    names_secret = prepare_references(child, own) || names_secret;
  }
  if (names_secret && given != nullptr && !node.is_map()) node.assign(*given);
  return names_secret;
}

config::Node with_secrets(config::Node saved) {
  config::Diagnostics diagnostics;
  config::Node given;
  for (const std::string& each : config::split_assignments(config::environment("LOOPTAP_SET"))) {
    config::Diagnostics reported_by_the_run;
    if (auto layer = config::parse_assignment(each, "LOOPTAP_SET", reported_by_the_run))
      config::overlay(given, std::move(*layer));
  }
  prepare_references(saved, &given);
  config::Node restored = config::interpolate(saved, {}, diagnostics);
  diagnostics.throw_if_failed();
  config::learn_secrets(restored);
  return restored;
}

}  // namespace

void Run::save_config(const std::vector<Arg>& values, const std::string& name) const {
  const looptap_run_info& run = session_->identity().info();
  if (run.has_files == 0 || run.rank != 0) return;
  config::Node given = config::Node::of(config::Node::Kind::map);
  for (const Arg& arg : values) given.children.emplace_back(to_node(arg.value)).key = arg.name;
  const config::Node saved = config::without_secrets(config::wrap("variables", given));
  std::string text = "{";
  for (std::size_t i = 0; i < values.size(); ++i) {
    const config::Node& entry = saved.children.front().children.at(i);
    append_json_string(text += i > 0 ? ",\n  " : "\n  ", entry.key);
    append_saved(text += ": ", values[i].value, entry);
  }
  try {
    write_atomically(folder() / name, text + "\n}\n");
  } catch (const std::system_error& error) {
    throw Error(error.what());
  }
}

Config Config::restore(const std::filesystem::path& folder, const std::string& name) {
  const std::string file = expand_home(folder) / name;
  std::ifstream stream(file, std::ios::binary);
  if (!stream) throw ConfigError(file + ": cannot read it: " + std::strerror(errno));
  auto plan = std::make_shared<registry::Plan>();
  try {
    const std::string text(std::istreambuf_iterator<char>(stream), {});
    plan->resolved.set("variables", to_node(parse_shallow_json(text), config::Origin::named(file)));
  } catch (const std::exception& error) {
    throw ConfigError(file + ": it is not JSON: " + error.what());
  }
  plan->resolved = with_secrets(std::move(plan->resolved));
  return Config(std::move(plan));
}

}  // namespace looptap
