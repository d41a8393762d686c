// The host's side of LOOPTAP_OUTPUT, through which a plugin redacts and prints.
#pragma once

#include <looptap/abi.h>

namespace looptap::base {

const looptap_output& output_table();

}  // namespace looptap::base
