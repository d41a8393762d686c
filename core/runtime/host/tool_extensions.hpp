// The host's side of the extensions of abi.h that use no part of the run.
#pragma once

#include <looptap/abi.h>

namespace looptap::runtime {

const looptap_report& report_table();
const looptap_gpus& gpus_table();

}  // namespace looptap::runtime
