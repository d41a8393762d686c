#include "debug/health/core_meter.hpp"

#include <sched.h>
#include <unistd.h>

#include <cmath>
#include <ctime>
#include <filesystem>
#include <fstream>

namespace looptap::plugins {

std::map<pid_t, CoreTime> CoreMeter::read_threads() {
  std::map<pid_t, CoreTime> threads;
  std::error_code missing;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task", missing)) {
    std::string name;
    std::ifstream(task.path() / "comm") >> name;
    const pid_t thread = std::stoi(task.path().filename());
    auto& group = name.starts_with("lt:") ? own_threads_ : threads;
    group[thread] = CoreTime::of(thread);
  }
  return threads;
}

double CoreMeter::programs_cpu_seconds() const {
  double seconds = static_cast<double>(std::clock()) / CLOCKS_PER_SEC;
  for (const auto& [thread, time] : own_threads_) seconds -= time.running / 1e9;
  return seconds;
}

CoreMeter::CoreMeter(pid_t loop_thread)
    : loop_thread_(loop_thread),
      threads_at_first_(read_threads()),
      quota_at_first_(cgroup_.cpu_quota()),
      cpu_seconds_at_first_(programs_cpu_seconds()) {
  getrusage(RUSAGE_SELF, &usage_at_first_);
}

std::optional<CoreUse> CoreMeter::read() {
  const std::map<pid_t, CoreTime> threads = read_threads();
  if (!threads.contains(loop_thread_)) return std::nullopt;
  CoreUse use;
  use.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - began_).count();
  // Threads may each be pinned to a core of their own.
  cpu_set_t cores{};
  double loop_running = 0;
  for (const auto& [thread, now] : threads) {
    const auto known = threads_at_first_.find(thread);
    const CoreTime before = known != threads_at_first_.end() ? known->second : CoreTime();
    const double waiting = (now.waiting - before.waiting) / 1e9;
    const double running = (now.running - before.running) / 1e9;
    if (thread == loop_thread_)
      std::tie(use.loop_waiting_seconds, loop_running) = std::pair(waiting, running);
    if (waiting + running >= use.seconds / 5) ++use.busy_threads;
    if (cpu_set_t own{}; sched_getaffinity(thread, sizeof(own), &own) == 0)
      CPU_OR(&cores, &cores, &own);
  }
  use.cores = CPU_COUNT(&cores);
  // Threads that have ended show only in the process's time. Each busy one had the loop's share.
  if (loop_running > 0 && use.loop_waiting_seconds + loop_running >= use.seconds / 2) {
    const double all = programs_cpu_seconds() - cpu_seconds_at_first_;
    use.busy_threads = std::max<std::int64_t>(use.busy_threads, std::llround(all / loop_running));
  }
  if (const auto quota = cgroup_.cpu_quota(); quota && quota_at_first_) {
    use.quota_cores = quota->cores;
    use.throttled_seconds = quota->throttled_seconds - quota_at_first_->throttled_seconds;
  }
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  use.page_faults = usage.ru_minflt - usage_at_first_.ru_minflt;
  use.kernel_seconds =
      static_cast<double>(usage.ru_stime.tv_sec - usage_at_first_.ru_stime.tv_sec) +
      (static_cast<double>(usage.ru_stime.tv_usec - usage_at_first_.ru_stime.tv_usec) / 1e6);
  return use;
}

}  // namespace looptap::plugins
