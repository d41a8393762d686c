// The static libstdc++'s exception_ptr calls this. Its own definition would bring along a second
// std::terminate handler, which the program's libstdc++ would never run.
#include <exception>

// NOLINTBEGIN(bugprone-reserved-identifier)
namespace __cxxabiv1 {
[[noreturn, gnu::visibility("hidden")]] void __terminate(
    std::terminate_handler /*handler*/) noexcept {
  std::terminate();
}
}  // namespace __cxxabiv1
// NOLINTEND(bugprone-reserved-identifier)
