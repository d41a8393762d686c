#include "config/yaml_writer.hpp"

#include <yaml-cpp/emitter.h>

namespace looptap::config {
namespace {

std::string escape_references(std::string text) {
  for (std::size_t at = text.find("${"); at != text.npos; at = text.find("${", at + 3)) {
    text.insert(at, "$");
  }
  return text;
}

void write(YAML::Emitter& out, const Node& node, bool escape) {
  if (node.is_null()) {
    out << YAML::Null;
  } else if (node.is_scalar()) {
    if (node.quoted) out << YAML::DoubleQuoted;
    out << (escape ? escape_references(node.text) : node.text);
  } else {
    if (node.children.empty()) out << YAML::Flow;
    out << (node.is_map() ? YAML::BeginMap : YAML::BeginSeq);
    for (const Node& child : node.children) {
      if (node.is_map()) out << YAML::Key << child.key << YAML::Value;
      write(out, child, escape);
    }
    out << (node.is_map() ? YAML::EndMap : YAML::EndSeq);
  }
}

}  // namespace

std::string to_yaml(const Node& node) {
  YAML::Emitter out;
  out.SetNullFormat(YAML::LowerNull);
  write(out, node, true);
  return std::string(out.c_str()) + "\n";
}

std::string to_flow_yaml(const Node& node) {
  YAML::Emitter out;
  out.SetNullFormat(YAML::LowerNull);
  out.SetMapFormat(YAML::Flow);
  out.SetSeqFormat(YAML::Flow);
  write(out, node, false);
  return out.c_str();
}

}  // namespace looptap::config
