#pragma once

#include <atomic>
#include <csignal>
#include <cstdio>

namespace looptap::plugins {

/// Holds SIGTERM back for as long as it lives, and then lets it do what it would have done.
class HeldTermination {
 public:
  HeldTermination() {
    struct sigaction note{};
    note.sa_handler = [](int) { has_come_ = true; };
    note.sa_flags = SA_RESTART;
    sigaction(SIGTERM, &note, &before_);
  }
  HeldTermination(const HeldTermination&) = delete;
  HeldTermination& operator=(const HeldTermination&) = delete;
  ~HeldTermination() {
    sigaction(SIGTERM, &before_, nullptr);
    if (!has_come_.exchange(false)) return;
    std::fflush(nullptr);
    std::raise(SIGTERM);
  }

  static bool has_come() { return has_come_; }

 private:
  static inline std::atomic<bool> has_come_{false};
  struct sigaction before_{};
};

}  // namespace looptap::plugins
