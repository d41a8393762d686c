// What torchrun, Slurm or Open MPI says about this process.
#pragma once

#include <looptap/run/cluster.hpp>

namespace looptap::runtime {

/// One rank of one, if no launcher started it. Throws ConfigError.
Ranks ranks_from_launcher();
/// Throws ConfigError unless they fit together. `source` names where they are from.
void check_ranks(const Ranks& ranks, const std::string& source);

/// A name that all ranks of this launch arrive at, and no other launch; or nothing.
std::optional<std::string> launch_name(const Ranks& ranks);

}  // namespace looptap::runtime
