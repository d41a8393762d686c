// The gate for CI: an exit status that says whether a run's findings are too grave.
#pragma once

#include "analysis/report/report.hpp"

namespace looptap::cli {

/// Logs each reason for which the run fails the gate.
bool passes_gate(const analysis::Report& report);

/// Returns in a child process, which is to become the program. This process waits for it, judges
/// the runs that it made, and exits. A program's own failure is passed on as it is.
void fork_behind_gate(const std::string& fail_on);

}  // namespace looptap::cli
