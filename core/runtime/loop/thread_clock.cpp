#include "runtime/loop/thread_clock.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "base/thread_cpu_time.hpp"
#include "support/system/thread_id.hpp"

namespace looptap::runtime {

using record::Tick;
using namespace std::chrono_literals;

static std::int64_t sleeps_of_this_thread() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_nvcsw;
}

ThreadClock::ThreadClock(const record::Clock& clock, bool is_idle)
    : ns_per_tick_(clock.map_at(record::now()).ns_per_tick),
      shortest_wait_(ticks(100us)),
      oldest_reading_(ticks(20ms)),
      waits_are_recent_for_(ticks(1s)),
      is_idle_(is_idle) {}

ThreadClock::Reading ThreadClock::read() {
  const int error = errno;  // the program may be about to look at it
  Reading reading{.thread = this_thread_id()};
  int file = scheduler_file_.get();
  if ((file < 0 || reading.thread != last_.thread) &&
      scheduler_file_.open("/proc/thread-self/schedstat", O_RDONLY))
    file = scheduler_file_.get();
  reading.runnable_ns = base::thread_cpu_time().count();
  reading.sleeps = sleeps_of_this_thread();
  // The file's second number is the time that the thread has waited for a core.
  std::array<char, 80> text{};
  if (pread(file, text.data(), text.size() - 1, 0) > 0) {
    char* second = nullptr;
    static_cast<void>(std::strtoll(text.data(), &second, 10));
    reading.runnable_ns += std::strtoll(second, nullptr, 10);
  }
  errno = error;
  reading.at = record::now();
  return reading;
}

Tick ThreadClock::begin_interval(Tick now) {
  if (now < last_.at + (now < exact_until_ ? shortest_wait_ : oldest_reading_) || is_idle_)
    return now;
  last_ = read();
  return std::max(last_.at, now);
}

Tick ThreadClock::blocked_in(Tick begin, Tick end) {
  if (end - begin < shortest_wait_ || is_idle_) return 0;
  if (record::is_clock_replaced()) return end - begin;    // a test's clock moves only in its pauses
  if (sleeps_of_this_thread() == last_.sleeps) return 0;  // the usual case, for one system call
  const Reading before = std::exchange(last_, read());
  if (last_.thread != before.thread || last_.sleeps == before.sleeps) return 0;
  exact_until_ = end + waits_are_recent_for_;
  // Unless it has slept just once, it may have done so between the earlier reading and `begin`.
  const Tick runnable = ticks(std::chrono::nanoseconds(last_.runnable_ns - before.runnable_ns));
  const Tick since = last_.sleeps == before.sleeps + 1 ? std::min(before.at, begin) : begin;
  return std::min(end - since - std::min(runnable, end - since), end - begin);
}

}  // namespace looptap::runtime
