// The timer counts CPU time, since one on the wall clock would cut the program's sleeps short. Its
// signal is SIGURG, which is ignored by default, and so is harmless if one is still on its way when
// the program resets its handlers or starts another program.
#include "profilers/sampler/stack_timer.hpp"

#include <unistd.h>

#include <algorithm>
#include <ranges>
#include <thread>
#include <utility>

#include "support/system/cached_thread_id.hpp"
#include "support/system/signal_stack.hpp"

namespace looptap::plugins {
namespace {

constinit std::atomic<StackTimer*> running{nullptr};
constinit std::atomic<int> handlers_running{0};

timespec as_timespec(std::int64_t ns) { return {ns / 1'000'000'000, ns % 1'000'000'000}; }

}  // namespace

StackTimer::StackTimer(Host host, double hertz)
    : host_(host.abi()),
      stacks_(host.extension<looptap_stacks>(LOOPTAP_STACKS)),
      period_ns_(static_cast<std::int64_t>(1e9 / hertz)) {
  if (!take_signal()) throw std::runtime_error("the program uses SIGURG, which the sampler needs");
  if (StackTimer* none = nullptr; !running.compare_exchange_strong(none, this))
    throw std::runtime_error("another sampler is running in this process");
}

StackTimer::~StackTimer() {
  stop();
  running = nullptr;
  while (handlers_running > 0) std::this_thread::yield();
}

void StackTimer::follow_this_thread() {
  constexpr std::size_t most_timers = 64;
  if (is_stopped_) return;
  // The program may set a small signal stack of its own at any time, so the stack is checked
  // again and again. That takes a system call, which quick steps need not all pay for.
  constexpr std::chrono::milliseconds check_interval{1};
  const pid_t thread = cached_thread_id();
  const auto now = std::chrono::steady_clock::now();
  if (thread_ == thread && now - stack_checked_at_ < check_interval) return;
  stack_checked_at_ = now;
  if (!give_thread_a_signal_stack()) {
    stop();
    throw std::runtime_error("cannot make a stack for the sampler's signal");
  }
  if (thread_.exchange(thread) == thread) return;
  const std::scoped_lock lock(timers_mutex_);
  if (is_stopped_ || std::ranges::count(timers_ | std::views::keys, thread) > 0) return;
  if (timers_.size() == most_timers) {  // the oldest one's thread has probably ended
    timer_delete(timers_.front().second);
    timers_.pop_front();
  }
  stacks_.prepare();
  sigevent event{};
  event.sigev_notify = SIGEV_THREAD_ID;
  event.sigev_signo = SIGURG;
  event.sigev_value.sival_int = event._sigev_un._tid = thread;
  timer_t timer{};
  if (timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &timer) != 0)
    throw std::system_error(errno, std::generic_category(), "cannot make a timer");
  timers_.emplace_back(thread, timer);
  // First samples are spread over the period, so that threads which live for less get their share.
  const std::int64_t first_ns = factor_ * period_ns_ * (100 - (timers_made_++ * 61 % 100)) / 100;
  const itimerspec plan{as_timespec(factor_ * period_ns_), as_timespec(first_ns)};
  timer_settime(timer, 0, &plan, nullptr);
}

void StackTimer::slow_down(std::int64_t factor) {
  const std::scoped_lock lock(timers_mutex_);
  if (factor_.exchange(factor) == factor) return;
  const itimerspec plan{as_timespec(factor * period_ns_), as_timespec(factor * period_ns_)};
  for (const auto& [thread, timer] : timers_) timer_settime(timer, 0, &plan, nullptr);
}

void StackTimer::stop() {
  const std::scoped_lock lock(timers_mutex_);
  is_stopped_ = true;
  for (const auto& [thread, timer] : std::exchange(timers_, {})) timer_delete(timer);
}

bool StackTimer::take_signal() {
  struct sigaction action{};
  sigaction(SIGURG, nullptr, &action);
  if (action.sa_handler != SIG_DFL) return action.sa_sigaction == on_signal;
  action.sa_flags = SA_SIGINFO | SA_RESTART | SA_ONSTACK;
  action.sa_sigaction = on_signal;
  sigfillset(&action.sa_mask);
  return sigaction(SIGURG, &action, nullptr) == 0;
}

void StackTimer::on_signal(int /*signal*/, siginfo_t* info, void* context) {
  // The program may have set a small signal stack since this step began.
  if (static_cast<const ucontext_t*>(context)->uc_stack.ss_size < least_signal_stack) return;
  ++handlers_running;
  StackTimer* timer = running;
  // The thread that has just handed the loop over may still be in here.
  if (timer != nullptr && info->si_code == SI_TIMER && info->si_value.sival_int == timer->thread_ &&
      !timer->is_taking_.exchange(true)) {
    timer->take(context, 1 + info->si_overrun);
    timer->is_taking_ = false;
  }
  --handlers_running;
}

void StackTimer::take(const void* context, std::int64_t weight) {
  const std::size_t next = written_.load(std::memory_order_relaxed);
  if (next - read_.load(std::memory_order_acquire) == ring_.size()) return;
  Sample& sample = ring_[next % ring_.size()];
  stacks_.activity(host_, &sample.activity);
  sample.taken_at = std::chrono::steady_clock::now();
  sample.weight = weight * factor_;
  sample.depth = stacks_.capture(context, sample.addresses.data(), sample.addresses.size());
  written_.store(next + 1, std::memory_order_release);
}

void StackTimer::drain(const std::function<void(const Sample&)>& use) {
  const std::size_t end = written_.load(std::memory_order_acquire);
  for (std::size_t at = read_.load(std::memory_order_relaxed); at != end; ++at) {
    use(ring_[at % ring_.size()]);
    read_.store(at + 1, std::memory_order_release);
  }
}

}  // namespace looptap::plugins
