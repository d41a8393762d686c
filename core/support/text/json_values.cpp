#include "support/text/json_values.hpp"

#include <looptap/event.hpp>

namespace looptap {

nlohmann::json json_of(const looptap_value& value) {
  switch (value.type) {
    case LOOPTAP_BOOL:
      return value.integer != 0;
    case LOOPTAP_INT:
      return value.integer;
    case LOOPTAP_FLOAT:
      if (std::isfinite(value.number)) return value.number;
      return std::isnan(value.number) ? "NaN" : value.number > 0 ? "Infinity" : "-Infinity";
    case LOOPTAP_TEXT:
      return value.text;
    case LOOPTAP_MAP:
      return json_of({value.fields, value.count});
    case LOOPTAP_LIST: {
      nlohmann::json list = nlohmann::json::array();
      for (const looptap_value& item : std::span(value.items, value.count))
        list.push_back(json_of(item));
      return list;
    }
    default:
      return nullptr;
  }
}

nlohmann::json json_of(std::span<const looptap_arg> fields) {
  nlohmann::json map = nlohmann::json::object();
  for (const looptap_arg& field : fields) map[field.name] = json_of(field.value);
  return map;
}

looptap_value ValueTree::convert(const nlohmann::json& json) {
  if (json.is_boolean()) return Arg("", json.get<bool>()).value;
  if (json.is_number_integer()) return Arg("", json.get<std::int64_t>()).value;
  if (json.is_number()) return Arg("", json.get<double>()).value;
  if (json.is_string()) return Arg("", json.get_ref<const std::string&>()).value;
  looptap_value value{};
  value.count = static_cast<std::uint32_t>(json.size());
  if (json.is_array()) {
    std::vector<looptap_value>& items = lists_.emplace_back();
    for (const nlohmann::json& item : json) items.push_back(convert(item));
    value.type = LOOPTAP_LIST;
    value.items = items.data();
  } else if (json.is_object()) {
    std::vector<looptap_arg>& fields = maps_.emplace_back();
    for (const auto& [key, item] : json.get_ref<const nlohmann::json::object_t&>())
      fields.push_back({key.c_str(), convert(item)});
    value.type = LOOPTAP_MAP;
    value.fields = fields.data();
  }
  return value;
}

}  // namespace looptap
