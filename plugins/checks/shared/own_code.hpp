// The functions of the program's own in which the sampler has found the loop.
#pragma once

#include "checks/shared/run_rule.hpp"

namespace looptap::checks {

struct OwnFunction {
  std::string name;  // empty in a stripped binary
  std::int64_t samples = 0;
  std::string busiest_line;
  std::string mostly_in;  // another function that it calls, if that has most of the samples
};

/// Charges each sample of samples.json's `stacks` to the outermost function that the loop calls for
/// it.
std::vector<OwnFunction> own_functions(const json& stacks);

}  // namespace looptap::checks
