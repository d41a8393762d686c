// For the commands that looptap prints for users to paste.
#pragma once

#include <fmt/format.h>

#include <looptap/plugin/text.hpp>

namespace looptap {

/// `text` as one word of a shell command.
inline std::string shell_word(std::string_view text) {
  constexpr std::string_view plain =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-./+,:@";
  if (!text.empty() && text.find_first_not_of(plain) == text.npos) return std::string(text);
  // Only $'...' can spell a control character without sending it to the terminal.
  const bool needs_escapes = printable(text) != text;
  std::string word = needs_escapes ? "$'" : "'";
  for (const char c : text) {
    if (needs_escapes && plain.find(c) == plain.npos) {
      word += fmt::format("\\{:03o}", static_cast<unsigned char>(c));
    } else {
      word += c == '\'' ? "'\\''" : std::string(1, c);
    }
  }
  return word + "'";
}

/// A path as one word of a shell command, where no program takes it for an option.
inline std::string path_word(const std::string& path) {
  return shell_word((path.starts_with('-') ? "./" : "") + path);
}

}  // namespace looptap
