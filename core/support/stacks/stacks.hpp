// Turns a stack into the words that a program's author knows it by.
#pragma once

#include <algorithm>
#include <looptap/plugin.hpp>
#include <span>
#include <vector>

namespace looptap {

/// "model.cpp:21", or "" without debug information.
inline std::string source_line(const looptap_frame& frame) {
  const std::string_view file = frame.file;
  if (frame.line <= 0) return "";
  return std::string(file.substr(file.rfind('/') + 1)) + ":" + std::to_string(frame.line);
}

/// "train::{lambda}" for any lambda in `train`, whose own name tells a reader nothing.
inline std::string function_name(const looptap_frame& frame) {
  const std::string_view name = frame.function;
  const std::size_t lambda = name.find("::{lambda");
  return std::string(name.substr(0, lambda)) + (lambda != name.npos ? "::{lambda}" : "");
}

/// "aten::div_" for "at::_ops::div__Tensor::call"; "" for a function that is no operator.
inline std::string operator_name(std::string_view function) {
  constexpr std::string_view start = "at::_ops::";
  if (!function.starts_with(start) || !function.ends_with("::call")) return "";
  function.remove_prefix(start.size());
  function = function.substr(0, function.find(':'));
  // What follows the name is its overload, which mostly begins with a capital.
  const auto* overload = std::ranges::adjacent_find(function, [](char first, char second) {
    return first == '_' && second >= 'A' && second <= 'Z';
  });
  return "aten::" + std::string(function.begin(), overload);
}

/// A trainer's package calls on the script's behalf, and is no place to mend anything.
inline bool is_users(const looptap_frame& frame) {
  return frame.is_programs != 0 &&
         std::string_view(frame.file).find("-packages/") == std::string_view::npos;
}

/// The innermost frame of the user's, or else of the program's; or null.
inline const looptap_frame* innermost_own(std::span<const looptap_frame> frames) {
  auto own = std::ranges::find_if(frames, is_users);
  if (own == frames.end()) own = std::ranges::find(frames, 1U, &looptap_frame::is_programs);
  return own != frames.end() ? &*own : nullptr;
}

struct NamedStack {
  std::vector<looptap_frame> own;  ///< the program's frames, outermost first
  /// The operator that the innermost of those has called, or else the library's function; or "".
  std::string callee;
};

/// Innermost first. Too slow for the loop's thread.
inline std::vector<looptap_frame> frames_of(const looptap_stacks& stacks,
                                            std::span<const std::uintptr_t> stack) {
  std::vector<looptap_frame> frames;
  const auto add = [](void* all, const looptap_frame* frame) {
    static_cast<std::vector<looptap_frame>*>(all)->push_back(*frame);
  };
  throw_if_failed(stacks.name(stack.data(), stack.size(), add, &frames));
  return frames;
}

inline NamedStack name_stack(std::span<const looptap_frame> frames) {
  NamedStack named;
  bool is_operator = false;
  for (const looptap_frame& frame : frames) {
    if (frame.is_programs != 0) named.own.push_back(frame);
    if (!named.own.empty() || *frame.function == '\0') continue;
    const std::string name = operator_name(frame.function);
    is_operator = is_operator || !name.empty();
    if (!name.empty() || !is_operator) named.callee = is_operator ? name : frame.function;
  }
  std::ranges::reverse(named.own);
  return named;
}

/// Too slow for the loop's thread.
inline NamedStack name_stack(const looptap_stacks& stacks, std::span<const std::uintptr_t> stack) {
  return name_stack(frames_of(stacks, stack));
}

}  // namespace looptap
