// Writes down how the process ends, with only what is safe in a signal handler.
#pragma once

#include <looptap/abi.h>

#include <span>

#include "formats/flight/layout.hpp"

namespace looptap::runtime {

/// An empty `stack` stands for the calling thread's. One thread at a time.
void write_ending(const looptap_ending& ending, std::span<const std::uintptr_t> stack,
                  formats::flight::File& file) noexcept;

/// True if the file records a certain death, or a fault in this step. Later signals and a normal
/// close must keep that record.
bool has_standing_ending(formats::flight::File& file) noexcept;

}  // namespace looptap::runtime
