// The run's side of LOOPTAP_FLIGHT.
#pragma once

#include <looptap/abi.h>

namespace looptap::runtime {

const looptap_flight& flight_table();

}  // namespace looptap::runtime
