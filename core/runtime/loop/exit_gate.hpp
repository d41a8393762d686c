// Lets one thread close a run for exit() while another may be running its loop.
#pragma once

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <functional>
#include <thread>

namespace looptap::runtime {

/// The loop's thread closes the run if it can, since LibTorch's profiler belongs to that thread.
class ExitGate {
 public:
  explicit ExitGate(std::function<void()> close) : close_(std::move(close)) {}

  /// For the loop's thread, wherever it enters looptap. Once the process is exiting, it closes the
  /// run, or waits until the other thread has.
  void pass() {
    if (!is_exiting()) return;
    close_once();
    if (std::this_thread::get_id() == exiting_thread_ || !is_closed_ || has_paused_.exchange(true))
      return;
    // A loop that ran on would crash as exit() destroys LibTorch's statics. It does go on in the
    // end, since one of the program's exit handlers may be waiting for it.
    std::this_thread::sleep_for(std::chrono::seconds(3));
  }
  bool is_exiting() const { return is_exiting_.load(std::memory_order_relaxed); }

  /// For the thread that exits. It gives the loop's thread `timeout` to come by, and then closes
  /// the run itself, as the loop is probably waiting for it.
  void close_for_exit(std::chrono::duration<double> timeout) {
    exiting_thread_ = std::this_thread::get_id();
    is_exiting_ = true;
    const auto deadline = std::chrono::steady_clock::now() + timeout;
    while (closer_.load() == std::thread::id() && std::chrono::steady_clock::now() < deadline)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    close_once();
  }

  /// Safe in a signal handler. Once the run has closed, the process gets this signal.
  void interrupt(int signal) {
    signal_ = signal;
    is_exiting_ = true;
  }
  bool is_interrupted() const { return signal_ != 0; }
  void raise_if_interrupted() const {
    if (is_interrupted()) kill(getpid(), signal_);
  }

 private:
  void close_once() {
    std::thread::id closer;
    if (closer_.compare_exchange_strong(closer, std::this_thread::get_id())) {
      close_();
      is_closed_ = true;
      is_closed_.notify_all();
    } else if (closer != std::this_thread::get_id()) {
      is_closed_.wait(false);
    }
  }

  std::function<void()> close_;
  std::atomic<bool> is_exiting_{false};
  std::atomic<int> signal_{0};
  std::atomic<std::thread::id> exiting_thread_;
  std::atomic<std::thread::id> closer_;
  std::atomic<bool> has_paused_{false};
  std::atomic<bool> is_closed_{false};
};

}  // namespace looptap::runtime
