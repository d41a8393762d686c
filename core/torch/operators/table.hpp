#pragma once

#include <looptap/abi.h>

namespace looptap::operators {

const looptap_operators& table();

}  // namespace looptap::operators
