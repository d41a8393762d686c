// The run's side of the host table in abi.h.
#pragma once

#include "registry/instance.hpp"
#include "runtime/flight/flight_file.hpp"
#include "runtime/host/run_state.hpp"
#include "runtime/host/stores.hpp"
#include "runtime/loop/step_requests.hpp"
#include "runtime/windows/lane.hpp"

namespace looptap::runtime {

/// The parts of a run that the host functions call. Only those functions use it.
struct HostServices {
  /// Keeps the rest alive: a plugin that hangs is abandoned, and may call back after the run is
  /// gone.
  std::shared_ptr<void> owner;
  const looptap_run_info& info;
  base::Log& log;
  record::Recorder& recorder;
  EventBus& bus;
  Metrics& metrics;
  const Journal& journal;
  StopRequest& stop;
  StepRequests& step_requests;
  HeldFiles& held_files;
  PendingUploads& pending_uploads;
  TensorHooks& tensors;
  RunState& state;
  const infer::TimeSplit& time_split;
  const Position& position;
  const record::Clock& clock;
  FlightFile& flight;
};

/// What the host functions know of the plugin that calls them.
struct PluginContext {
  HostServices services;
  Listener* listener = nullptr;  // set only while a callback's start runs
  const Lane* lane = nullptr;    // for a trace source
  std::shared_ptr<std::uint32_t> calls = std::make_shared<std::uint32_t>(0);  // of choose_calls
};

PluginContext& context_of(const looptap_host* host);
inline const HostServices& services_of(const looptap_host* host) {
  return context_of(host).services;
}

/// Creates a plugin, gives it the run's host functions, and starts it. A callback's subscriptions
/// go to `listener`. Returns null after reporting why.
std::shared_ptr<registry::Instance> start_plugin(const registry::Entry& entry,
                                                 const HostServices& services, Listener* listener,
                                                 config::Diagnostics& diagnostics);

}  // namespace looptap::runtime
