// Stands for one instance of a Python plugin, and passes the host's calls on to it.
#pragma once

#include <looptap/abi.h>

#include <filesystem>
#include <nlohmann/json.hpp>

namespace looptap::registry::python {

/// What a file's description says of one plugin or rule. It lives as long as the process.
struct Declared {
  std::filesystem::path file;
  const nlohmann::json& facts;
  looptap_descriptor descriptor{};
};

/// Sets the descriptor's functions, which find their Declared in the instance's Plugin.
void bind_proxy(looptap_descriptor& descriptor);

/// 0 for a word that is none.
std::uint32_t severity_of(const nlohmann::json& word);

}  // namespace looptap::registry::python
