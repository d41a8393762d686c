// A child process of which the training program can notice nothing.
#pragma once

#include <atomic>
#include <optional>
#include <string>
#include <vector>

namespace looptap::plugins {

/// An ordinary child would send the program a SIGCHLD, and could be reaped by its wait(). So the
/// child's parent is a process in between, which ends without a signal.
class HiddenChild {
 public:
  /// Waits for the program, and gives its output. Nothing if it failed or was cancelled.
  std::optional<std::string> run(std::vector<std::string> command);
  /// Ends the child, and any later one. Any thread.
  void cancel() { is_cancelled_ = true; }

 private:
  std::atomic<bool> is_cancelled_{false};
};

}  // namespace looptap::plugins
