// Gives the lines of an interpreted script addresses, so that a stack can hold them among those of
// machine code. All of these are safe in a signal handler.
#pragma once

#include <looptap/run/error.hpp>

#include "formats/flight/layout.hpp"
#include "stacks/call_frame_info.hpp"

namespace looptap::stacks {

using formats::flight::ScriptFrame;

/// 0 if there is none with this key yet.
LOOPTAP_API Address find_script_frame(std::uint64_t key) noexcept;
/// 0 once a process has had very many.
LOOPTAP_API Address add_script_frame(std::uint64_t key, const ScriptFrame& frame) noexcept;
/// Null for any other address.
LOOPTAP_API const ScriptFrame* script_frame_at(Address address) noexcept;

/// Whether it is in the interpreter's machine code. The script's frames stand for all of that.
bool is_in_interpreter(Address address) noexcept;

}  // namespace looptap::stacks
