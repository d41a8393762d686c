// Where a loop would have looptap's lines. In the unmodified program, these do nothing.
#pragma once

#include <memory>

namespace loops {

/// Each scope lasts as long as its result.
std::shared_ptr<void> start_run();
std::shared_ptr<void> mark_step();

}  // namespace loops
