#pragma once

#include <string>

#include "config/node.hpp"

namespace looptap::config {

/// A document that reads back as `node`, with nothing in it taken for a `${...}` reference.
std::string to_yaml(const Node& node);

/// One line, with references left as they are.
std::string to_flow_yaml(const Node& node);

}  // namespace looptap::config
