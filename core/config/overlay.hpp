// Merges a later config into an earlier one.
#pragma once

#include "config/diagnostics.hpp"
#include "config/node.hpp"

namespace looptap::config {

/// Gives plugin lists and schedules the one shape that overlay() and the checks expect: a map from
/// name to options. A name that a list repeats becomes `name+1`, `name+2` and so on.
void normalise_shapes(Node& root);

/// Maps merge deeply and all else is replaced, but another schedule's name replaces the schedule,
/// and a plugin list that was written as a list replaces the list.
void overlay(Node& base, Node top);

/// "json" for "json+2".
std::string plugin_name(const std::string& label);

}  // namespace looptap::config
