// Puts the names of spans into words.
#pragma once

#include <fmt/format.h>

#include "support/numbers/numbers.hpp"
#include "support/text/text.hpp"

namespace looptap {

struct SpanModule {
  std::string path;  // empty for the model itself
  std::string type;
};

/// For a span such as "forward/encoder.2 (Linear)", or "forward/Net" for the model itself.
inline SpanModule module_of(const std::string& span) {
  const std::string label = span.substr(span.find('/') + 1);
  const std::size_t type = label.rfind(" (");
  if (type == label.npos || !label.ends_with(')')) return {"", label};
  return {label.substr(0, type), label.substr(type + 2, label.size() - type - 3)};
}

/// Whether a path, as "0" or "model1.2.0", tells a reader nothing of its module.
inline bool is_only_a_number(std::string_view path) {
  if (path.starts_with("model") && path.find('.') != path.npos) path.remove_prefix(5);
  return !path.empty() && path.find_first_not_of("0123456789.") == path.npos;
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
  const std::string path = module.substr(0, module.rfind(" ("));
  return "`" + printable(is_only_a_number(path) ? module : path) + "` " + kind;
}

}  // namespace looptap
