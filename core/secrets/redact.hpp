// The one redactor. Text passes through it at these places:
//  - record::intern, for each name in a trace or in the flight file;
//  - the log, and the text of an ending;
//  - config::without_secrets, for a config that is saved;
//  - write_atomically and AppendFile, for each .json, .jsonl, .txt and .log file, a plugin's too;
//  - the reader of traces, and the report.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace looptap::secrets {

inline constexpr std::string_view withheld_mark = "[withheld]";

/// Finds the secrets in a text, in order. It is safe in a signal handler.
class Search {
 public:
  explicit Search(std::string_view text, bool is_code = false) noexcept
      : text_(text), is_code_(is_code) {}
  /// A part of the text.
  std::optional<std::string_view> next() noexcept;

 private:
  std::size_t length_here() noexcept;

  std::string_view text_;
  bool is_code_;
  std::size_t at_ = 0;
  std::string_view announced_;  // a secret further on, which a name or a URL has given away
};

/// Replaces each secret with the mark.
std::string redact(std::string_view text, bool is_code = false);
/// Redacts each string of a JSON text, or of JSON lines, which stay valid.
std::string redact_json(std::string_view text);
/// Writes as much of the redacted text as fits, and a NUL. It is safe in a signal handler.
void redact_into(std::span<char> field, std::string_view text) noexcept;

/// Makes the secrets in `text` known, so that they are found where nothing gives them away.
void learn_from(std::string_view text);
/// Learns from the command line and from the environment, if that has changed. redact() and
/// redact_json() call it.
void learn_from_process() noexcept;
/// Makes the values of the matching environment variables known.
void withhold_variables(const std::string& glob);
/// The name of an environment variable that has just this value, or "".
std::string variable_holding(std::string_view value);

}  // namespace looptap::secrets
