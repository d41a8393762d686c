// What becomes of the open runs when the process exits or forks.
#pragma once

namespace looptap::runtime {

class Session;

/// From now on, the session is closed before the process exits, and a forked child's is inert.
void watch_process(Session& session);
void unwatch_process(Session& session);
/// Makes std::terminate close the runs of the thread that it is called on.
void watch_terminate();

/// Makes the exit status 1 if it would have been 0.
void fail_at_exit();

}  // namespace looptap::runtime
