// Where the program's threads are at this moment.
#pragma once

#include <looptap/plugin.hpp>
#include <nlohmann/json.hpp>

namespace looptap::plugins {

/// The `threads` of hang.json: the loop's first, then those in the program's code, then the rest.
/// It leaves out looptap's own, and lists those with equal stacks once.
nlohmann::json describe_threads(Host host, std::int64_t loop_thread);

bool is_in_device_wait(Host host, std::int64_t thread);

/// What a thread has done so far. Each is 0 if the system does not say.
struct ThreadWork {
  double cpu_seconds = 0;
  std::int64_t bytes_written = 0;

  static ThreadWork of(std::int64_t thread);
};

}  // namespace looptap::plugins
