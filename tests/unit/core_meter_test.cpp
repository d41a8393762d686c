#include "debug/health/core_meter.hpp"

#include <doctest/doctest.h>
#include <unistd.h>

#include <atomic>
#include <ctime>
#include <looptap/plugin/threads.hpp>

TEST_CASE("looptap's own threads are not among the program's busy ones") {
  looptap::plugins::CoreMeter meter(gettid());
  std::atomic<bool> is_named = false;
  const std::jthread writer([&](const std::stop_token& stop) {
    looptap::become_background_thread("writer");
    while (!stop.stop_requested()) is_named = true;
  });
  // Both threads spin until they have used half a second of CPU time between them.
  const std::clock_t end = std::clock() + CLOCKS_PER_SEC / 2;
  while (!is_named || std::clock() < end) continue;
  CHECK(meter.read().value_or(looptap::plugins::CoreUse{}).busy_threads == 1);
}
