#include "runtime/api/process_hooks.hpp"

#include <pthread.h>

#include <algorithm>
#include <cstdlib>

#include "runtime/api/session.hpp"

namespace looptap::runtime {
namespace {

struct Sessions {
  std::mutex mutex;
  std::vector<Session*> all;
};

Sessions& sessions() {
  static auto* const instance = new Sessions;  // a static Run may be destroyed after any static
  return *instance;
}

void close_at_exit() {
  std::vector<Session*> mine;
  {
    const std::scoped_lock lock(sessions().mutex);
    // Another thread's loop may still be running, and cannot be closed under it.
    std::ranges::copy_if(sessions().all, std::back_inserter(mine),
                         [](Session* session) { return session->bus().on_loop_thread(); });
  }
  for (Session* session : mine) session->close_quietly(Outcome::unfinished);
}

void after_fork_in_child() {
  for (Session* session : sessions().all) session->become_inert();
  sessions().mutex.unlock();
}

}  // namespace

void watch_process(Session& session) {
  static std::once_flag once;
  std::call_once(once, [] {
    pthread_atfork([] { sessions().mutex.lock(); }, [] { sessions().mutex.unlock(); },
                   after_fork_in_child);
  });
  // Anew for each run, so that it comes before the static destructors of the plugins just loaded.
  std::atexit(close_at_exit);
  const std::scoped_lock lock(sessions().mutex);
  sessions().all.push_back(&session);
}

void unwatch_process(Session& session) {
  const std::scoped_lock lock(sessions().mutex);
  std::erase(sessions().all, &session);
}

}  // namespace looptap::runtime
