// The host's side of LOOPTAP_STACKS.
#pragma once

#include <looptap/abi.h>

namespace looptap::runtime {

const looptap_stacks& stacks_table();

}  // namespace looptap::runtime
