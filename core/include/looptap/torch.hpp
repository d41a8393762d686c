// looptap for programs that use LibTorch. Link looptap::torch.
#pragma once

#include <looptap/looptap.hpp>           // IWYU pragma: export
#include <looptap/torch/batches.hpp>     // IWYU pragma: export
#include <looptap/torch/checkpoint.hpp>  // IWYU pragma: export
#include <looptap/torch/debugging.hpp>   // IWYU pragma: export
#include <looptap/torch/hooks.hpp>       // IWYU pragma: export
#include <looptap/torch/inspect.hpp>     // IWYU pragma: export
#include <looptap/torch/resumable.hpp>   // IWYU pragma: export
#include <looptap/torch/trainer.hpp>     // IWYU pragma: export
#include <looptap/torch/watch.hpp>       // IWYU pragma: export
