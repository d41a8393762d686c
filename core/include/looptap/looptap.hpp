// Observe a training loop. Link looptap::core. For LibTorch's types, include looptap/torch.hpp.
#pragma once

#include <looptap/devices.hpp>     // IWYU pragma: export
#include <looptap/event.hpp>       // IWYU pragma: export
#include <looptap/run/config.hpp>  // IWYU pragma: export
#include <looptap/run/error.hpp>   // IWYU pragma: export
#include <looptap/run/run.hpp>     // IWYU pragma: export
