#pragma once

#include <looptap/abi.h>

namespace looptap::runtime {

const looptap_gpus& gpus_table();

}  // namespace looptap::runtime
