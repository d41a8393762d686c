// Keeping, summarising, reading and writing trace records from a plugin.
#pragma once

#include <looptap/plugin/traces/durations.hpp>     // IWYU pragma: export
#include <looptap/plugin/traces/reader.hpp>        // IWYU pragma: export
#include <looptap/plugin/traces/record_store.hpp>  // IWYU pragma: export
#include <looptap/plugin/traces/writer.hpp>        // IWYU pragma: export
