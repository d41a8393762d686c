// What becomes of the open runs when the process exits or forks.
#pragma once

namespace looptap::runtime {

class Session;

/// From now on, exit() on the loop's thread closes the session, and a forked child's is inert.
void watch_process(Session& session);
void unwatch_process(Session& session);

}  // namespace looptap::runtime
