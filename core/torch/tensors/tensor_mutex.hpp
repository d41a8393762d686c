#pragma once

#include <mutex>

#include "bridge/interpreter.hpp"

namespace looptap {

/// A recursive mutex under which tensors may be used. Even copying a tensor can need Python's lock,
/// so a thread must not hold that while it waits here.
class TensorMutex {
 public:
  void lock() {
    if (mutex_.try_lock()) return;
    const bridge::InterpreterUnlocked unlocked;
    mutex_.lock();
  }
  void unlock() { mutex_.unlock(); }

 private:
  std::recursive_mutex mutex_;
};

}  // namespace looptap
