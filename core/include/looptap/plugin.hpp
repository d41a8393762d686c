// Write a plugin in C++17 or later. Header-only: link nothing of looptap.
//
//   struct SlowSpans : looptap::TraceHandler {
//     double over_ms = 50;
//
//     static void describe(looptap::Spec<SlowSpans>& spec) {
//       spec.summary("Warns about slow spans.");
//       spec.option("over_ms", &SlowSpans::over_ms, "Shortest span to report.").min(0);
//     }
//     void on_records(const looptap::Records& records) override { ... }
//   };
//   LOOPTAP_PLUGIN(SlowSpans, "slow_spans")
//
// Include the rest of the SDK as you need it: plugin/check.hpp, files.hpp, traces.hpp, json.hpp,
// text.hpp, threads.hpp and process.hpp.
#pragma once

#include <looptap/plugin/export.hpp>  // IWYU pragma: export
#include <looptap/plugin/kinds.hpp>   // IWYU pragma: export
#include <looptap/plugin/spec.hpp>    // IWYU pragma: export
