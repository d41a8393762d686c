// The timer counts CPU time, since one on the wall clock would cut the program's sleeps short. Its
// signal is SIGURG, which is ignored by default, and so is harmless if one is still on its way when
// the program resets its handlers or starts another program.
#include "profilers/sampler/stack_timer.hpp"

#include <unistd.h>

#include <thread>

#include "common/thread_id.hpp"

namespace looptap::plugins {
namespace {

constinit std::atomic<StackTimer*> running{nullptr};
constinit std::atomic<int> handlers_running{0};

}  // namespace

StackTimer::StackTimer(Host host, double hertz)
    : host_(host.abi()),
      stacks_(host.extension<looptap_stacks>(LOOPTAP_STACKS)),
      thread_(this_thread_id()) {
  if (!take_signal()) throw std::runtime_error("the program uses SIGURG, which the sampler needs");
  stacks_.prepare();
  sigevent event{};
  event.sigev_notify = SIGEV_THREAD_ID;
  event.sigev_signo = SIGURG;
  event._sigev_un._tid = thread_;
  if (timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &timer_) != 0)
    throw std::system_error(errno, std::generic_category(), "cannot make a timer");
  if (StackTimer* none = nullptr; !running.compare_exchange_strong(none, this)) {
    timer_delete(timer_);
    throw std::runtime_error("another sampler is running in this process");
  }
  const auto ns = static_cast<std::int64_t>(1e9 / hertz);
  const timespec period{ns / 1'000'000'000, ns % 1'000'000'000};
  const itimerspec plan{period, period};
  timer_settime(timer_, 0, &plan, nullptr);
}

StackTimer::~StackTimer() {
  timer_delete(timer_);
  running = nullptr;
  while (handlers_running > 0) std::this_thread::yield();
}

bool StackTimer::take_signal() {
  struct sigaction action{};
  sigaction(SIGURG, nullptr, &action);
  if (action.sa_handler != SIG_DFL) return action.sa_sigaction == on_signal;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  action.sa_sigaction = on_signal;
  sigfillset(&action.sa_mask);
  return sigaction(SIGURG, &action, nullptr) == 0;
}

void StackTimer::on_signal(int /*signal*/, siginfo_t* info, void* context) {
  ++handlers_running;
  StackTimer* timer = running;
  if (timer != nullptr && info->si_code == SI_TIMER) timer->take(context, 1 + info->si_overrun);
  --handlers_running;
}

void StackTimer::take(const void* context, std::int64_t weight) {
  const std::size_t next = written_.load(std::memory_order_relaxed);
  if (next - read_.load(std::memory_order_acquire) == ring_.size()) return;
  Sample& sample = ring_[next % ring_.size()];
  stacks_.activity(host_, &sample.activity);
  sample.taken_at = std::chrono::steady_clock::now();
  sample.weight = weight;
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
