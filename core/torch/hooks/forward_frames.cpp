#include "torch/hooks/forward_frames.hpp"

#include <c10/util/hash.h>

#include <array>
#include <looptap/plugin/threads.hpp>
#include <ranges>

#include "stacks/capture.hpp"
#include "stacks/frames.hpp"
#include "torch/hooks/tree/module_tree.hpp"

namespace looptap::hooks {

const ForwardFrames& ForwardFinder::find() {
  constexpr std::size_t most_stacks = 20'000;
  stacks::prepare_thread();
  std::array<stacks::Address, 128> addresses;  // NOLINT(*-member-init): it is filled next
  const auto all = std::span(addresses).first(stacks::capture(addresses));
  std::uint64_t hash = 0;
  for (const stacks::Address address : all) hash = (hash ^ address) * 0x9e3779b97f4a7c15;
  if (stacks_.size() >= most_stacks) stacks_.clear();
  const auto [entry, is_new] = stacks_.try_emplace(hash);
  Stack& stack = entry->second;
  if (is_new) {
    stack.found.stack = hash;
    for (const stacks::Address address : all) {
      const stacks::Library* library = stacks::library_of(address);
      if (library != nullptr ? library->is_programs : stacks::script_frame_at(address) != nullptr)
        stack.addresses.push_back(address);
    }
  }
  if (!stack.found.is_named) read(stack);
  if (is_new && !stack.found.is_named)
    unnamed_.insert(unnamed_.end(), stack.addresses.begin(), stack.addresses.end());
  return stack.found;
}

void ForwardFinder::read(Stack& stack) {
  if (!std::ranges::all_of(stack.addresses, stacks::frames_at)) return;
  const std::uint64_t hash = stack.found.stack;
  stack.found = forward_frames(stack.addresses);
  stack.found.stack = hash;
}

ForwardFrames forward_frames(std::span<const stacks::Address> addresses) {
  ForwardFrames found;
  found.is_named = found.has_lines = true;
  std::uint64_t site = 0;
  for (const stacks::Address address : std::views::reverse(addresses)) {
    for (const stacks::Frame& frame : std::views::reverse(*stacks::frames_at(address))) {
      if (!frame.is_programs) continue;
      found.has_lines = found.has_lines && frame.line > 0;
      found.line = frame.line > 0 ? frame.source_line() : frame.function;
      const std::size_t method = frame.function.rfind("::");
      if (method != std::string::npos && frame.function.compare(method, 9, "::forward") == 0)
        found.frames.push_back({short_type(frame.function.substr(0, method)), site});
      // Not by address, since an inlined method has many that all stand for one call of it.
      site = frame.line > 0 ? c10::get_hash(site, frame.function, frame.line)
                            : c10::get_hash(site, address);
    }
  }
  return found;
}

void ForwardFinder::look_up() {
  using namespace std::chrono_literals;
  if (unnamed_.empty() || (lookup_.valid() && lookup_.wait_for(0s) != std::future_status::ready))
    return;
  try {
    lookup_ = std::async(std::launch::async, [addresses = unnamed_] {
      become_background_thread("names");
      stacks::name_addresses(addresses);
    });
    unnamed_.clear();
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): a later step tries again
  }
}

void ForwardFinder::wait_for_names() {
  look_up();
  if (lookup_.valid()) lookup_.wait_for(std::chrono::seconds(10));
}

}  // namespace looptap::hooks
