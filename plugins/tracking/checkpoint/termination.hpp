#pragma once

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <looptap/plugin.hpp>
#include <looptap/plugin/threads.hpp>

namespace looptap::plugins {

/// Holds SIGTERM back for as long as it lives, and then lets it do what it would have done. A step
/// may never end, so a second SIGTERM or a deadline lets it through sooner.
class HeldTermination {
 public:
  using Clock = std::chrono::steady_clock;

  HeldTermination(Host host, std::chrono::duration<double> deadline)
      : host_(host), deadline_(deadline) {
    struct sigaction note{};
    note.sa_handler = [](int) {
      const Clock::time_point now = Clock::now();
      if (Clock::time_point never; came_at_.compare_exchange_strong(never, now)) return;
      // A scheduler and a launcher may each pass the same request on, within moments.
      if (now - came_at_.load() > std::chrono::seconds(1)) is_repeated_ = true;
    };
    note.sa_flags = SA_RESTART;
    came_at_ = Clock::time_point();
    is_repeated_ = false;
    sigaction(SIGTERM, &note, &before_);
    ticker_ =
        std::make_unique<Ticker>("sigterm", std::chrono::milliseconds(100), [this] { check(); });
  }
  HeldTermination(const HeldTermination&) = delete;
  HeldTermination& operator=(const HeldTermination&) = delete;
  ~HeldTermination() {
    ticker_.reset();
    if (has_let_through_) return;
    sigaction(SIGTERM, &before_, nullptr);
    if (!has_come()) return;
    std::fflush(nullptr);
    std::raise(SIGTERM);
  }

  static bool has_come() { return came_at_.load() != Clock::time_point(); }
  /// The deadline is for reaching the end of a step, and must not cut a save short.
  void lift_deadline() { has_deadline_ = false; }

 private:
  void check() {
    if (!has_come() || has_let_through_) return;
    const bool is_late = has_deadline_ && Clock::now() - came_at_.load() > deadline_;
    if (!is_late && !is_repeated_) return;
    has_let_through_ = true;
    host_.warning(is_late ? "the step has not ended within sigterm_deadline_seconds, so SIGTERM "
                            "takes effect without a checkpoint"
                          : "SIGTERM has come again, and takes effect now");
    sigaction(SIGTERM, &before_, nullptr);
    kill(getpid(), SIGTERM);
  }

  // NOLINTNEXTLINE(bugprone-throwing-static-initialization): it is a constant
  static inline constinit std::atomic<Clock::time_point> came_at_{Clock::time_point()};
  static inline std::atomic<bool> is_repeated_{false};
  const Host host_;
  const std::chrono::duration<double> deadline_;
  struct sigaction before_{};
  std::atomic<bool> has_deadline_{true};
  bool has_let_through_ = false;
  std::unique_ptr<Ticker> ticker_;
};

}  // namespace looptap::plugins
