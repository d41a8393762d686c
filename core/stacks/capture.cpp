#include "stacks/capture.hpp"

#include <pthread.h>
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>

#include "bridge/interpreter.hpp"
#include "stacks/script_frames.hpp"

namespace looptap::stacks {
namespace {

struct StackBounds {
  Address low;
  Address high;
};
[[gnu::tls_model("initial-exec")]] constinit thread_local StackBounds bounds{};

/// Remembers rules by instruction. An entry is one word, so that threads and signal handlers can
/// share it: the upper bits of the address, and then the rule.
class RuleCache {
 public:
  FrameRule find(Address instruction) {
    std::atomic<std::uint64_t>& slot = slots_[(instruction ^ (instruction >> index_bits)) % size];
    const std::uint64_t tag = instruction >> index_bits;
    const std::uint64_t entry = slot.load(std::memory_order_relaxed);
    if (entry >> rule_bits == tag) return unpack(entry);
    const Library* library = library_of(instruction);
    if (library == nullptr) return {};  // it may be listed later
    const std::uint64_t rule = pack(find_frame_rule(library->frame_header, instruction));
    slot.store((tag << rule_bits) | rule, std::memory_order_relaxed);
    return unpack(rule);
  }

 private:
  static constexpr unsigned index_bits = 14;
  static constexpr unsigned rule_bits = 30;
  static constexpr std::size_t size = std::size_t{1} << index_bits;

  static std::uint64_t pack(const FrameRule& rule) {
    if (rule.offset % 8 != 0 || rule.offset / 8 >= 1U << 20 || rule.saved_frame_pointer / 8 >= 256)
      return 0;
    return (rule.offset / 8 << 10) | (rule.saved_frame_pointer / 8 << 2) |
           static_cast<unsigned>(rule.base);
  }
  static FrameRule unpack(std::uint64_t entry) {
    const auto rule = static_cast<std::uint32_t>(entry % (1U << rule_bits));
    return {static_cast<FrameRule::Base>(rule % 4), (rule >> 10) * 8, (rule >> 2) % 256 * 8};
  }

  std::array<std::atomic<std::uint64_t>, size> slots_{};
};
constinit RuleCache rules;

struct Registers {
  Address instruction;
  Address stack_pointer;
  Address frame_pointer;
};

/// Asking for a frame's address makes the compiler keep the caller's rbp and rip there.
[[maybe_unused]] Registers caller_of(const void* frame_address) {
  const auto* frame = static_cast<const Address*>(frame_address);
  return {frame[1] - 1, reinterpret_cast<Address>(frame + 2), frame[0]};
}

/// Reads between the stack pointer and the stack's top directly, and elsewhere through the kernel.
class StackReader {
 public:
  explicit StackReader(Address stack_pointer)
      : low_(stack_pointer),
        high_(stack_pointer >= bounds.low && stack_pointer < bounds.high ? bounds.high : 0) {}

  /// 0 if there is no such memory.
  [[gnu::no_sanitize("address", "thread")]] Address operator()(Address at) const {
    if (at >= low_ && at < high_ && at % sizeof(Address) == 0)
      return *reinterpret_cast<const Address*>(at);  // NOLINT(performance-no-int-to-ptr)
    Address word = 0;
    return read_safely(at, &word, sizeof(word)) == sizeof(word) ? word : 0;
  }

 private:
  Address low_;
  Address high_;
};

bool go_to_caller(Registers& at, const FrameRule& rule, const StackReader& read) {
  Address cfa = 0;
  switch (rule.base) {
    case FrameRule::Base::none:
      return false;
    case FrameRule::Base::stack_pointer:
      cfa = at.stack_pointer + rule.offset;
      break;
    case FrameRule::Base::frame_pointer:
      cfa = at.frame_pointer + rule.offset;
      break;
    case FrameRule::Base::realigned:
      cfa = read(at.frame_pointer - rule.offset);
      at.frame_pointer = read(at.frame_pointer);
  }
  if (cfa <= at.stack_pointer) return false;
  if (rule.saved_frame_pointer != 0) at.frame_pointer = read(cfa - rule.saved_frame_pointer);
  const Address return_address = read(cfa - sizeof(Address));
  at.instruction = return_address - 1;
  at.stack_pointer = cfa;
  return return_address != 0;
}

/// How much stack a function that keeps a frame pointer takes for its variables, by its prologue.
Address size_of_variables(Address instruction) {
  const Library* library = library_of(instruction);
  std::array<unsigned char, 48> code{};
  if (library != nullptr)
    read_safely(find_function(library->frame_header, instruction), code.data(), code.size());
  for (std::size_t i = 0; i + 7 <= code.size(); ++i) {
    if (code[i] != 0x48 || code[i + 2] != 0xec) continue;  // sub $size, %rsp
    std::uint32_t size = code[i + 3];
    if (code[i + 1] == 0x81) std::memcpy(&size, &code[i + 3], sizeof(size));
    if (code[i + 1] == 0x81 || code[i + 1] == 0x83) return size;
  }
  return 0;
}

bool follows_a_call(Address return_address) {
  std::array<unsigned char, 7> code{};
  if (library_of(return_address) == nullptr) return false;
  read_safely(return_address - code.size(), code.data(), code.size());
  const auto is_indirect = [&](std::size_t length) {
    return code[7 - length] == 0xff && (code[8 - length] & 0x38) == 0x10;
  };
  return code[2] == 0xe8 ||
         std::ranges::any_of(std::array<std::size_t, 5>{2, 3, 4, 6, 7}, is_indirect);
}

/// A frame pointer points just below a return address. The search begins above the function's
/// variables, since those may still hold the return addresses of earlier calls.
Address guess_frame_pointer(const Registers& at, const StackReader& read) {
  constexpr Address farthest = 1 << 16;
  const Address lowest = (at.stack_pointer + size_of_variables(at.instruction) + 15) / 16 * 16;
  for (Address frame = lowest; frame < lowest + farthest; frame += 16) {
    if (follows_a_call(read(frame + sizeof(Address)))) return frame;
  }
  return 0;
}

/// Puts the frames that `capture_script` gives in the place of the interpreter's machine code.
template <class Capture>
std::size_t with_script(std::span<Address> addresses, std::size_t count,
                        const Capture& capture_script) {
  const auto native = addresses.first(std::min(count, addresses.size() / 2));
  const auto kept =
      static_cast<std::size_t>(std::ranges::find_if(native, is_in_interpreter) - native.begin());
  const std::size_t added = capture_script(addresses.subspan(kept));
  return added > 0 ? kept + added : count;
}

}  // namespace

std::size_t capture_from(pid_t thread, Address instruction, Address stack_pointer,
                         std::span<Address> addresses) noexcept {
  constexpr Address unknown = 1;
  Registers at{instruction, stack_pointer, unknown};
  const StackReader read(stack_pointer);
  std::size_t count = 0;
  while (count < addresses.size()) {
    addresses[count++] = at.instruction;
    const FrameRule rule = rules.find(at.instruction);
    if (rule.base == FrameRule::Base::frame_pointer && at.frame_pointer == unknown)
      at.frame_pointer = guess_frame_pointer(at, read);
    if (!go_to_caller(at, rule, read)) break;
  }
  const bridge::Interpreter* script = bridge::interpreter();
  if (script == nullptr) return count;
  return with_script(addresses, count,
                     [&](auto rest) { return script->capture_thread(thread, rest); });
}

bool is_on_own_stack(Address address) noexcept {
  return address >= bounds.low && address < bounds.high;
}

void prepare_thread() {
  if (bounds.high != 0) return;
  refresh_libraries();
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return;
  void* low = nullptr;
  std::size_t size = 0;
  if (pthread_attr_getstack(&attributes, &low, &size) == 0)
    bounds = {reinterpret_cast<Address>(low), reinterpret_cast<Address>(low) + size};
  pthread_attr_destroy(&attributes);
}

[[gnu::noinline]] std::size_t capture_with_slots(
    [[maybe_unused]] std::span<Address> addresses,
    [[maybe_unused]] std::span<Address> slots) noexcept {
  std::size_t count = 0;
#ifdef __x86_64__
  Registers at = caller_of(__builtin_frame_address(0));
  const StackReader read(at.stack_pointer);
  do {
    addresses[count] = at.instruction;
    slots[count++] = at.stack_pointer - sizeof(Address);
  } while (count < addresses.size() && go_to_caller(at, rules.find(at.instruction), read) &&
           !is_in_interpreter(at.instruction));
#endif
  return count;
}

[[gnu::noinline]] std::size_t capture([[maybe_unused]] std::span<Address> addresses,
                                      [[maybe_unused]] const void* signal_context) noexcept {
  std::size_t count = 0;
#ifdef __x86_64__
  Registers at{};
  if (signal_context != nullptr) {
    const auto& saved = static_cast<const ucontext_t*>(signal_context)->uc_mcontext.gregs;
    at = {static_cast<Address>(saved[REG_RIP]), static_cast<Address>(saved[REG_RSP]),
          static_cast<Address>(saved[REG_RBP])};
  } else {
    at = caller_of(__builtin_frame_address(0));
  }
  const StackReader read(at.stack_pointer);
  // A call through a wild pointer has pushed its return address, and nothing else.
  constexpr FrameRule at_entry{FrameRule::Base::stack_pointer, sizeof(Address)};
  char code = 0;
  if (signal_context != nullptr && library_of(at.instruction) == nullptr &&
      read_safely(at.instruction, &code, 1) == 0)
    go_to_caller(at, at_entry, read);
  while (count < addresses.size()) {
    addresses[count++] = at.instruction;
    if (is_in_interpreter(at.instruction) || !go_to_caller(at, rules.find(at.instruction), read))
      break;
  }
#endif
  const bridge::Interpreter* script = bridge::interpreter();
  if (script == nullptr) return count;
  return with_script(addresses, count,
                     [&](auto rest) { return script->capture(rest, signal_context != nullptr); });
}

}  // namespace looptap::stacks
