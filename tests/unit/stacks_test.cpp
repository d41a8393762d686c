#include <doctest/doctest.h>
#include <execinfo.h>
#include <ucontext.h>

#include <array>
#include <random>
#include <thread>

#include "stacks/capture.hpp"
#include "stacks/frames.hpp"
#include "stacks/site.hpp"

namespace {

using namespace looptap::stacks;

/// The C library's backtrace, which uses the compiler's unwinder, is the reference.
[[gnu::noinline]] void compare_with_backtrace(int depth) {
  alignas(64) std::array<volatile char, 100> realigned{};
  auto* variable = static_cast<volatile char*>(alloca(depth + 1));
  *variable = realigned[depth];
  if (depth > 0) compare_with_backtrace(depth - 1);
  if (depth > 0) return void(realigned[0] = *variable);
  std::array<Address, 100> ours{};
  std::array<void*, 100> theirs{};
  const std::size_t count = capture(ours);
  const auto their_count = static_cast<std::size_t>(backtrace(theirs.data(), theirs.size()));
  REQUIRE(count >= 6);
  REQUIRE(their_count >= count);  // a sanitizer adds a frame of its own
  for (std::size_t i = 1; i < count; ++i)
    CHECK(ours.at(count - i) + 1 == reinterpret_cast<Address>(theirs.at(their_count - i)));
}

/// The stack as here() gives it, and as it is unwound, without the frame that they differ in.
[[gnu::noinline]] bool is_site_right() {
  std::array<looptap::stacks::Address, 64> unwound{};
  const std::size_t count = looptap::stacks::capture(unwound);
  const auto& kept = looptap::stacks::here()->addresses;
  return std::equal(kept.begin() + 1, kept.end(), unwound.begin() + 1, unwound.begin() + count);
}

/// Each bit of `path` chooses between two calls that leave the stack equally deep.
[[gnu::noinline]] int right_sites_along(unsigned path, int depth) {
  if (depth == 0) return is_site_right() ? 1 : 0;
  if (path % 2 == 0) return right_sites_along(path / 2, depth - 1) * 3 / 2 % 2;
  return right_sites_along(path / 2, depth - 1) * 5 / 4 % 2;
}

TEST_CASE("a stack that is predicted from the one before is never another's") {
  std::mt19937 random(1);  // NOLINT(*-random-generator-seed)
  prepare_thread();
  int right = 0;
  for (unsigned i = 0; i < 3000; ++i)
    right += right_sites_along(i % 3 == 0 ? random() : i % 4, i % 7 == 0 ? 3 : 4);
  CHECK(right == 3000);
}

TEST_CASE("a stack is that of backtrace, on threads that are prepared and that are not") {
  prepare_thread();
  compare_with_backtrace(5);
  std::thread(compare_with_backtrace, 5).join();
}

TEST_CASE("wild registers never make a capture fault") {
  prepare_thread();
  std::mt19937_64 random(3);  // NOLINT(*-msc*, *-random-generator-seed)
  const Library* library = library_of(reinterpret_cast<Address>(&compare_with_backtrace));
  REQUIRE(library != nullptr);
  std::array<Address, 32> addresses{};
  const auto near_or_far = [&] {
    return random() % 2 == 0 ? reinterpret_cast<Address>(&addresses) + (random() % 4096) : random();
  };
  for (int trial = 0; trial < 3000; ++trial) {
    ucontext_t context{};
    const Address instruction = library->begin + (random() % (library->end - library->begin));
    context.uc_mcontext.gregs[REG_RIP] = static_cast<greg_t>(instruction);
    context.uc_mcontext.gregs[REG_RSP] = static_cast<greg_t>(near_or_far());
    context.uc_mcontext.gregs[REG_RBP] = static_cast<greg_t>(near_or_far());
    REQUIRE(capture(addresses, &context) >= 1);
    REQUIRE(addresses[0] == instruction);
  }
}

TEST_CASE("a function's name loses its types") {
  CHECK(short_function_name("at::Tensor ns::Net<float>::forward<int>(at::Tensor const&) const") ==
        "ns::Net::forward");
  CHECK(short_function_name("(anonymous namespace)::Net::big(int) [clone .constprop.0]") ==
        "Net::big");
  CHECK(short_function_name("Vec::operator<(Vec const&)") == "Vec::operator<");
  CHECK(short_function_name("train(int)::{lambda(int)#1}::operator()(int) const") ==
        "train::{lambda#1}::operator()");
  CHECK(short_function_name("std::vector<int, std::allocator<int> > load[abi:cxx11]()") == "load");
  CHECK(short_function_name("main") == "main");
  CHECK(short_function_name("_ZZN7looptap9interpose6aroundITnDaXadL_ZNS0_8Observer") ==
        "looptap::interpose::around");
  CHECK(short_function_name("_ZNKSt6vectorITk") == "std::vector");
  CHECK(short_function_name("_Z99cut") == "_Z99cut");
}

}  // namespace
