#pragma once

#include <cstdint>

namespace looptap::interpose {

/// As at::manual_seed. But in an unmodified program, whose run is made before main(), each GPU gets
/// the seed only when the program first asks for its generator. Counting the GPUs would start CUDA,
/// after which a program can neither choose its devices nor fork.
void set_seed(std::uint64_t seed);

}  // namespace looptap::interpose
