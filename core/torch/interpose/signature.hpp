// Lets an interposer take its types from LibTorch's declaration, whichever release that is from.
#pragma once

#include <atomic>
#include <string>
#include <string_view>
#include <tuple>
#include <typeinfo>
#include <vector>

namespace looptap::interpose {

template <class Pointer>
struct Signature;

template <class R, class... Args>
struct Signature<R (*)(Args...)> {
  using Result = R;
  using Params = std::tuple<Args...>;
  using Plain = R (*)(Args...);
};

/// In the Itanium C++ ABI, a member function is a plain one with `this` in front.
template <class R, class Class, class... Args>
struct Signature<R (Class::*)(Args...)> : Signature<R (*)(Args...)> {
  using Plain = R (*)(Class*, Args...);
};

template <auto function>
using ResultOf = typename Signature<decltype(function)>::Result;
template <auto function, std::size_t index>
using ParamOf = std::tuple_element_t<index, typename Signature<decltype(function)>::Params>;

/// LibTorch's own definition of the first symbol whose mangled name begins with `start`. Throws
/// Error if there is none.
void* find_in_libtorch(const std::string& start);
/// The same for a method that has no overloads.
void* find_in_libtorch(const std::type_info& owner, std::string_view method);
[[gnu::cold]] void* find_first(std::atomic<void*>& found, const char* symbol);
[[gnu::always_inline]] inline void* find_once(std::atomic<void*>& found, const char* symbol) {
  void* known = found.load(std::memory_order_relaxed);
  return known != nullptr ? known : find_first(found, symbol);
}

/// False in a program that knows nothing of looptap.
inline constinit bool is_linked = true;
/// Whether the program's own executable or libraries import a symbol whose name begins so.
bool program_calls(std::string_view start);

/// The symbols that LOOPTAP_INTERPOSE has defined.
std::vector<const char*>& interposed_symbols();
/// Returns true, so that it can initialise a static.
bool list_as_interposed(const char* symbol) noexcept;

/// LibTorch's own definition of the method that `function` replaces. It is looked up once.
template <auto function, class Owner>
auto original(std::string_view method) {
  using Plain = typename Signature<decltype(function)>::Plain;
  static const auto found = reinterpret_cast<Plain>(find_in_libtorch(typeid(Owner), method));
  return found;
}

}  // namespace looptap::interpose

// Defines `name` under a symbol of LibTorch's, and real_`name`(), which gives LibTorch's own. A
// member function is a free one with `this` in front.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define LOOPTAP_INTERPOSE(symbol, Result, name, ...)                                         \
  [[gnu::visibility("default")]] Result name(__VA_ARGS__) asm(symbol);                       \
  [[maybe_unused]] static const bool name##_is_listed =                                      \
      ::looptap::interpose::list_as_interposed(symbol);                                      \
  [[gnu::always_inline]] static inline auto real_##name() {                                  \
    static constinit std::atomic<void*> real{nullptr};                                       \
    return reinterpret_cast<decltype(&name)>(::looptap::interpose::find_once(real, symbol)); \
  }                                                                                          \
  Result name(__VA_ARGS__)
// NOLINTEND(bugprone-macro-parentheses)

// LOOPTAP_PARAMS_2(f) declares two parameters of f's types, and LOOPTAP_ARGS_2 passes them on.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define LOOPTAP_PARAM(f, i) ::looptap::interpose::ParamOf<f, i> a##i
#define LOOPTAP_ARG(i) ::std::forward<decltype(a##i)>(a##i)
#define LOOPTAP_PARAMS_1(f) LOOPTAP_PARAM(f, 0)
#define LOOPTAP_PARAMS_2(f) LOOPTAP_PARAMS_1(f), LOOPTAP_PARAM(f, 1)
#define LOOPTAP_PARAMS_3(f) LOOPTAP_PARAMS_2(f), LOOPTAP_PARAM(f, 2)
#define LOOPTAP_PARAMS_4(f) LOOPTAP_PARAMS_3(f), LOOPTAP_PARAM(f, 3)
#define LOOPTAP_PARAMS_5(f) LOOPTAP_PARAMS_4(f), LOOPTAP_PARAM(f, 4)
#define LOOPTAP_PARAMS_6(f) LOOPTAP_PARAMS_5(f), LOOPTAP_PARAM(f, 5)
#define LOOPTAP_PARAMS_7(f) LOOPTAP_PARAMS_6(f), LOOPTAP_PARAM(f, 6)
#define LOOPTAP_PARAMS_8(f) LOOPTAP_PARAMS_7(f), LOOPTAP_PARAM(f, 7)
#define LOOPTAP_PARAMS_9(f) LOOPTAP_PARAMS_8(f), LOOPTAP_PARAM(f, 8)
#define LOOPTAP_ARGS_1 LOOPTAP_ARG(0)
#define LOOPTAP_ARGS_2 LOOPTAP_ARGS_1, LOOPTAP_ARG(1)
#define LOOPTAP_ARGS_3 LOOPTAP_ARGS_2, LOOPTAP_ARG(2)
#define LOOPTAP_ARGS_4 LOOPTAP_ARGS_3, LOOPTAP_ARG(3)
#define LOOPTAP_ARGS_5 LOOPTAP_ARGS_4, LOOPTAP_ARG(4)
#define LOOPTAP_ARGS_6 LOOPTAP_ARGS_5, LOOPTAP_ARG(5)
#define LOOPTAP_ARGS_7 LOOPTAP_ARGS_6, LOOPTAP_ARG(6)
#define LOOPTAP_ARGS_8 LOOPTAP_ARGS_7, LOOPTAP_ARG(7)
#define LOOPTAP_ARGS_9 LOOPTAP_ARGS_8, LOOPTAP_ARG(8)
// NOLINTEND(bugprone-macro-parentheses)
