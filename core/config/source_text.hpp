// The text of a config file, cleaned of byte order marks and other traces of editors and web pages.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace looptap::config {

class SourceText {
 public:
  /// Takes UTF-8, or UTF-16 with a byte order mark, with any line ends. Throws ConfigError.
  SourceText(std::string bytes, const std::string& source);

  /// UTF-8, with "\n" between lines.
  const std::string& text() const { return text_; }
  /// Zero-based; empty past the end.
  std::string_view line(int index) const;

  /// What is wrong with the characters that indent the line, or "".
  std::string indentation_problem(int index) const;
  /// The likely cause of a syntax error on this line, or "".
  std::string syntax_hint(int index) const;

 private:
  std::string text_;
  std::vector<std::size_t> line_starts_;
};

/// The look-alike character in a scalar, as a message, or "".
std::string scalar_problem(std::string_view text, bool quoted, bool is_key);

}  // namespace looptap::config
