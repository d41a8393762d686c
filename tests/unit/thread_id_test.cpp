#include <doctest/doctest.h>
#include <sys/wait.h>

#include <thread>

#include "support/system/cached_thread_id.hpp"

TEST_CASE("the cached id is the calling thread's, also in a forked child") {
  const auto is_right = [] { return looptap::cached_thread_id() == looptap::this_thread_id(); };
  CHECK(is_right());
  std::thread([&] { CHECK(is_right()); }).join();
  const pid_t child = fork();
  if (child == 0) _exit(is_right() ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
}
