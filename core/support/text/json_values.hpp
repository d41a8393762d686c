// Converts between JSON and the values of abi.h.
#pragma once

#include <looptap/abi.h>

#include <list>
#include <nlohmann/json.hpp>
#include <span>
#include <vector>

namespace looptap {

nlohmann::json json_of(const looptap_value& value);
nlohmann::json json_of(std::span<const looptap_arg> fields);

/// A JSON value as a looptap_value. It borrows the JSON's strings.
class ValueTree {
 public:
  explicit ValueTree(const nlohmann::json& json) : root_(convert(json)) {}
  ValueTree(const ValueTree&) = delete;
  ValueTree& operator=(const ValueTree&) = delete;

  const looptap_value& root() const { return root_; }

 private:
  looptap_value convert(const nlohmann::json& json);

  std::list<std::vector<looptap_value>> lists_;
  std::list<std::vector<looptap_arg>> maps_;
  looptap_value root_;
};

}  // namespace looptap
