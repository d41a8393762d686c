// A program's own settings, as a JSON file in the run folder.
#include <fstream>
#include <looptap/plugin/files/atomic_file.hpp>
#include <looptap/plugin/files/home_folder.hpp>
#include <looptap/plugin/json.hpp>
#include <looptap/run/run.hpp>

#include "base/json_limits.hpp"
#include "runtime/api/session.hpp"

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

}  // namespace

void Run::save_config(const std::vector<Arg>& values, const std::string& name) const {
  const looptap_run_info& run = session_->identity().info();
  if (run.has_files == 0 || run.rank != 0) return;
  std::string text = "{";
  for (const Arg& arg : values) {
    text += text.size() > 1 ? ",\n  " : "\n  ";
    append_json_string(text, arg.name);
    text += ": ";
    append_json_value(text, arg.value);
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
    plan->resolved.set("variables",
                       to_node(base::parse_shallow_json(text), config::Origin::named(file)));
  } catch (const std::exception& error) {
    throw ConfigError(file + ": it is not JSON: " + error.what());
  }
  return Config(std::move(plan));
}

}  // namespace looptap
