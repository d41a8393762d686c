#pragma once

#include <atomic>
#include <string>

#include "base/log.hpp"

namespace looptap::runtime {

/// Whether the program or a plugin has asked the loop to end. Any thread.
class StopRequest {
 public:
  explicit StopRequest(base::Log& log) : log_(log) {}

  void make(std::string_view who, std::string_view reason) {
    if (is_made_.exchange(true)) return;
    log_.write(LOOPTAP_LOG_INFO,
               std::string(who).append(" asks the loop to stop: ").append(reason));
  }
  bool is_made() const { return is_made_.load(std::memory_order_relaxed); }

 private:
  base::Log& log_;
  std::atomic<bool> is_made_{false};
};

}  // namespace looptap::runtime
