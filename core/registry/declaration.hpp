#pragma once

#include "registry/plugin.hpp"

namespace looptap::registry {

/// Checks a plugin's descriptor. Throws std::runtime_error with the reason.
Plugin read_declaration(const looptap_descriptor* descriptor);

}  // namespace looptap::registry
