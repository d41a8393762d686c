// Runs a `looptap ctl` command that a plugin has declared.
#pragma once

#include "registry/instance.hpp"
#include "runtime/control/reply.hpp"

namespace looptap::runtime {

struct PluginCommand {
  std::string name;
  std::vector<std::string> words;

  /// Call it on the plugin's thread. It sends the plugin's answer, or its error.
  void run(registry::Instance& plugin, Reply& reply) const;
};

}  // namespace looptap::runtime
