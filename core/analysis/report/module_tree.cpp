#include "analysis/report/module_tree.hpp"

#include "analysis/report/html.hpp"
#include "analysis/report/parts.hpp"
#include "support/traces/span_words.hpp"

namespace looptap::analysis {

using nlohmann::json;

json module_tree(const RunData& run) {
  std::map<std::string, json> by_label;
  const auto row_of = [&](const std::string& label) -> json& {
    const auto [path, type] = module_of("/" + label);
    const json blank{{"path", path}, {"type", type}, {"forward", 0}, {"backward", 0}, {"bytes", 0}};
    return by_label.try_emplace(label, blank).first->second;
  };
  for (const auto& [name, row] : run.traced.modules) {
    const std::size_t slash = name.find('/');
    if (slash == name.npos) continue;
    row_of(name.substr(slash + 1))[name.starts_with("forward/") ? "forward" : "backward"] =
        brief(run.traced.in_usual_step(row.training_ns));
  }
  for (const auto& [label, shapes] : run.shapes.items()) row_of(label)["shapes"] = shapes;
  if (const json memory = memory_of(run); !memory.is_null()) {
    const json& device = memory.at("devices").at(memory.at("main_device").get<std::string>());
    for (const json& holder : device.at("peak").at("holders")) {
      if (holder.at("module") == "") continue;
      json& bytes = row_of(holder.at("module")).at("bytes");
      bytes = bytes.get<double>() + holder.at("bytes").get<double>();
    }
  }
  json rows = json::array();
  for (auto& [label, row] : by_label) rows.push_back(std::move(row));
  return rows;
}

}  // namespace looptap::analysis
