#include "support/text/shallow_json.hpp"

#include <stdexcept>

namespace looptap {

nlohmann::json parse_shallow_json(std::string_view text) {
  constexpr int max_depth = 32;
  int depth = 0;
  bool in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') in_string = !in_string;
    if (c == '\\') ++i;
    if (in_string) continue;
    depth += (c == '[' || c == '{' ? 1 : 0) - (c == ']' || c == '}' ? 1 : 0);
    if (depth > max_depth) throw std::runtime_error("it nests too deeply");
  }
  return nlohmann::json::parse(text);
}

}  // namespace looptap
