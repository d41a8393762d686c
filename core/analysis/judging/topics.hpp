// A run's facts, by topic, as rules read them. docs/formats.md lists them.
#pragma once

#include <looptap/abi.h>

#include "analysis/run_folder/run_data.hpp"

namespace looptap::analysis {

/// Why a rule with this need cannot be judged, and how to change that; or "" if it can.
std::string what_is_missing(const RunData& run, const looptap_need& need);

/// Whether this callback failed and was switched off, so that its facts end early.
bool has_failed(const RunData& run, const std::string& recorder);

/// Calls `use` with each fact, until it returns false.
void read_topic(const RunData& run, const std::string& topic,
                const std::function<bool(const looptap_value&)>& use);

}  // namespace looptap::analysis
