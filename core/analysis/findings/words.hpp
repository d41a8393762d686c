// Formats numbers and span names for the text of findings.
#pragma once

#include <fmt/format.h>

#include "base/text.hpp"

namespace looptap::analysis {

/// "8,312"
inline std::string with_commas(std::int64_t number) {
  std::string digits = std::to_string(number);
  for (auto at = std::ssize(digits) - 3; at > (number < 0 ? 1 : 0); at -= 3) digits.insert(at, ",");
  return digits;
}

/// "9" or "2.5"
inline std::string rounded(double ratio) {
  return ratio >= 9.95 ? fmt::format("{:.0f}", ratio) : fmt::format("{:.2g}", ratio);
}

/// "`encoder.2` backward" for the span "backward/encoder.2 (Linear)".
inline std::string span_in_words(const std::string& span) {
  if (span == "event/dataloader") return "the wait for data";
  if (span == "event/between_steps") return "the program's code before the step";
  if (span == "event/batch" || span == "event/train_batch") return "code that no span covers";
  if (span.starts_with("event/")) return "the phase `" + printable(span.substr(6)) + "`";
  const std::size_t slash = span.find('/');
  const std::string kind = span.substr(0, slash);
  if (slash == span.npos || (kind != "forward" && kind != "backward"))
    return "`" + printable(span) + "`";
  const std::string module = span.substr(slash + 1);
  return "`" + printable(module.substr(0, module.rfind(" ("))) + "` " + kind;
}

}  // namespace looptap::analysis
