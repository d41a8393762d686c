#pragma once

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <looptap/torch/trainer.hpp>

#include "base/classic_locale.hpp"

namespace looptap {

/// One line on a terminal, redrawn at most ten times a second. Elsewhere it prints nothing.
class Trainer::ProgressBar {
 public:
  explicit ProgressBar(bool wanted) : shown_(wanted && isatty(STDERR_FILENO) != 0) {}
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { clear(); }

  /// Call it during a step.
  void update(const Position& at, double loss) {
    if (!shown_ || Clock::now() < next_draw_) return;
    next_draw_ = Clock::now() + std::chrono::milliseconds(100);
    constexpr std::int64_t width = 24;
    const std::int64_t done = at.batch_in_epoch + 1;
    std::string line = "epoch " + std::to_string(at.epoch) + "  ";
    if (at.epoch_length > 0) {
      const std::int64_t filled = std::min(width, width * done / at.epoch_length);
      line += "[" + std::string(filled, '#') + std::string(width - filled, '.') + "] ";
    }
    line += std::to_string(done);
    if (at.epoch_length > 0) line += "/" + std::to_string(at.epoch_length);
    const base::ClassicLocale classic;
    std::fprintf(stderr, "\r\x1b[K%s  loss %.4g", line.c_str(), loss);
    drawn_ = true;
  }

  /// Erases the line. Call it before anything else prints.
  void clear() {
    if (drawn_) std::fputs("\r\x1b[K", stderr);
    drawn_ = false;
  }

 private:
  using Clock = std::chrono::steady_clock;

  bool shown_;
  bool drawn_ = false;
  Clock::time_point next_draw_;
};

}  // namespace looptap
