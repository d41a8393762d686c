// Finds the forward methods of the program's own classes on the calling thread's stack.
#pragma once

#include <future>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "stacks/call_frame_info.hpp"

namespace looptap::hooks {

struct ForwardFrame {
  std::string type;    ///< as in ModuleInfo
  std::uint64_t site;  ///< tells apart the chains of calls that lead to it
};

struct ForwardFrames {
  std::uint64_t stack = 0;           ///< the same only for the same stack
  std::vector<ForwardFrame> frames;  ///< outermost first
  std::string line;        ///< the program's innermost, as "train.cpp:88"; or its function
  bool is_named = false;   ///< false while its functions are being looked up
  bool has_lines = false;  ///< without debug information, inlined methods are missing
};

/// Reads a stack whose addresses have all been named. It leaves `stack` at 0.
ForwardFrames forward_frames(std::span<const stacks::Address> addresses);

/// For one thread at a time.
class ForwardFinder {
 public:
  /// Valid until the next call.
  const ForwardFrames& find();
  /// Starts to look up the stacks that were new, on another thread.
  void look_up();
  void wait_for_names();

 private:
  struct Stack {
    std::vector<stacks::Address> addresses;
    ForwardFrames found;
  };
  static void read(Stack& stack);

  std::unordered_map<std::uint64_t, Stack> stacks_;
  std::vector<stacks::Address> unnamed_;
  std::future<void> lookup_;
};

}  // namespace looptap::hooks
