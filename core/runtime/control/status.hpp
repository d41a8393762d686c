// What `looptap ctl status` shows of one rank.
#pragma once

#include <nlohmann/json.hpp>

#include "registry/plan.hpp"
#include "runtime/host/plugin_set.hpp"
#include "runtime/loop/journal.hpp"

namespace looptap::runtime {

/// `state` is "running" or "closed".
nlohmann::json status_of(const char* state, const looptap_run_info& run, const registry::Plan& plan,
                         const Journal::Status& pace, const PluginSet::Costs& costs);

/// The keys of a status that say what the loop is doing at this moment.
nlohmann::json place_of(const std::vector<record::Slice>& open_spans, infer::Share share);

}  // namespace looptap::runtime
