// Writes down how the process ends, with only what is safe in a signal handler.
#pragma once

#include <looptap/abi.h>

#include "formats/flight/layout.hpp"

namespace looptap::runtime {

/// With the calling thread's stack. One thread at a time.
void write_ending(const looptap_ending& ending, formats::flight::File& file) noexcept;

/// Whether the file has an ending that a later one must not replace, nor a closing run forget.
bool has_standing_ending(formats::flight::File& file) noexcept;

}  // namespace looptap::runtime
