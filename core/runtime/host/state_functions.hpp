// The run's side of LOOPTAP_STATE in abi.h.
#pragma once

#include <looptap/abi.h>

namespace looptap::runtime {

const looptap_state* state_table();

}  // namespace looptap::runtime
