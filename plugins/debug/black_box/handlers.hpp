// Notes a fatal signal or std::terminate, and then steps aside for what would have happened.
#pragma once

#include <looptap/plugin.hpp>

namespace looptap::plugins {

/// A process has one set of handlers, so while one of these lives, any other does nothing.
class EndingHandlers {
 public:
  /// Takes the faults. The rest wait for take_all(), since programs ask for their handlers as they
  /// start, and act on what they find: Python takes Ctrl-C only if nobody has.
  explicit EndingHandlers(Host host);
  EndingHandlers(const EndingHandlers&) = delete;
  EndingHandlers& operator=(const EndingHandlers&) = delete;
  ~EndingHandlers();

  /// Goes in front of the handlers that the program has by now. For the loop's thread.
  void take_all() const;

 private:
  bool is_owner_ = false;
};

}  // namespace looptap::plugins
