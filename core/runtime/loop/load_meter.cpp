#include "runtime/loop/load_meter.hpp"

#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <filesystem>
#include <utility>

namespace looptap::runtime {

LoadMeter::Reading LoadMeter::take(pid_t loop_thread) const {
  constexpr double negligible_cores = 0.02;
  Reading reading{std::chrono::steady_clock::now(),
                  {},
                  static_cast<double>(std::clock()) / CLOCKS_PER_SEC,
                  MachineTime::read()};
  // Each thread is a file to read, and often only the loop's has run.
  if (last_ && last_->threads.contains(loop_thread)) {
    const CoreTime loop = CoreTime::of(loop_thread);
    const double of_others = reading.own_seconds - last_->own_seconds -
                             ((loop.running - last_->threads.at(loop_thread).running) / 1e9);
    const std::chrono::duration<double> passed = reading.at - last_->at;
    if (loop.running > 0 && of_others < negligible_cores * passed.count()) {
      reading.threads = last_->threads;
      reading.threads[loop_thread] = loop;
      return reading;
    }
  }
  std::error_code missing;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task", missing)) {
    const pid_t thread = std::stoi(task.path().filename());
    reading.threads[thread] = CoreTime::of(thread);
  }
  return reading;
}

std::optional<formats::Load> LoadMeter::read(pid_t loop_thread) {
  std::optional<Reading> before = std::exchange(last_, take(loop_thread));
  if (!before || !last_ || last_->machine.cores == 0 || last_->threads[loop_thread].running == 0)
    return std::nullopt;
  const double seconds = std::chrono::duration<double>(last_->at - before->at).count();
  const auto rate = [&](double time) { return std::max(time / seconds, 0.0); };
  formats::Load load;
  load.cores = last_->machine.cores;
  const auto ticks_per_second = static_cast<double>(sysconf(_SC_CLK_TCK));
  const double busy = (last_->machine.busy - before->machine.busy) / ticks_per_second;
  load.others = rate(busy - (last_->own_seconds - before->own_seconds));
  // Nothing says whose time the hypervisor took, so it is shared out among all that ran.
  const double stolen = rate((last_->machine.stolen - before->machine.stolen) / ticks_per_second) /
                        std::max(rate(busy), 1.0);
  for (const auto& [thread, time] : last_->threads) {
    const double running = rate((time.running - before->threads[thread].running) / 1e9);
    const double waiting =
        rate((time.waiting - before->threads[thread].waiting) / 1e9) + (stolen * running);
    load.all_waiting += std::min(waiting, 1.0);  // a thread's reading may be an older one
    if (thread != loop_thread) continue;
    load.running = std::min(running, 1.0);
    load.waiting = std::min(waiting, 1.0);
  }
  return load;
}

}  // namespace looptap::runtime
