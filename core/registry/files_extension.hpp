// The host's side of LOOPTAP_FILES in abi.h. It needs no run, so `validate` and `replay` have it
// too.
#pragma once

#include <looptap/abi.h>

namespace looptap::registry {

const looptap_files& files_table();

}  // namespace looptap::registry
