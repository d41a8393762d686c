// The run's side of the host table in abi.h.
#pragma once

#include "registry/instance.hpp"
#include "runtime/host/hub.hpp"
#include "runtime/windows/lane.hpp"

namespace looptap::runtime {

struct PluginContext {
  std::shared_ptr<Hub> hub;
  /// Set only while a callback's start runs.
  Listener* listener = nullptr;
  const Lane* lane = nullptr;  // for a trace source
};

PluginContext& context_of(const looptap_host* host);

/// Gives a plugin the run. The instance keeps the context alive.
PluginContext& connect(registry::Instance& instance, std::shared_ptr<Hub> hub);

}  // namespace looptap::runtime
