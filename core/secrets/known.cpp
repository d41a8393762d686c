#include "secrets/known.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <looptap/plugin/json.hpp>
#include <string>

#include "secrets/names.hpp"
#include "support/text/text.hpp"

namespace looptap::secrets {
namespace {

struct Known {
  std::string value;
  bool is_word;  // or a number; other text may hold such a value by chance
  const Known* next;
};

constinit std::array<std::atomic<const Known*>, 256> by_first_byte{};

void add_known(std::string_view value) {
  std::atomic<const Known*>& first = by_first_byte.at(static_cast<unsigned char>(value.front()));
  for (const Known* known = first; known != nullptr; known = known->next) {
    if (known->value == value) return;
  }
  const bool is_word = value.size() < 12 && (std::ranges::all_of(value, is_lower) ||
                                             std::ranges::all_of(value, is_digit));
  auto* added = new Known{std::string(value), is_word, first};
  while (!first.compare_exchange_weak(added->next, added)) {
  }
}

/// False inside a longer word or number, and for a folder of a path.
bool stands_alone(std::string_view text, std::size_t begin, std::size_t end) {
  const auto joins = [](char c) { return is_alphanumeric(c) || c == '/'; };
  return (begin == 0 || !joins(text[begin - 1])) && (end == text.size() || !joins(text[end]));
}

}  // namespace

void withhold(std::string_view value) {
  if (value.size() < shortest_known || is_ordinary(value)) return;
  add_known(value);
  add_known(url_encoded(value));
  std::string quoted;
  append_json_string(quoted, value);
  add_known(std::string_view(quoted).substr(1, quoted.size() - 2));
  // The lines of a key file, or the items of a list, may turn up one by one.
  for (std::size_t end = 0; end != value.npos; value.remove_prefix(end + 1)) {
    end = value.find_first_of(",\r\n");
    if (is_secret(Hint::maybe, value.substr(0, end))) add_known(value.substr(0, end));
  }
}

std::size_t known_length(std::string_view text, std::size_t at) noexcept {
  std::size_t longest = 0;
  for (const Known* known = by_first_byte[static_cast<unsigned char>(text[at])]; known != nullptr;
       known = known->next) {
    const std::size_t size = known->value.size();
    if (text.substr(at).starts_with(known->value) &&
        (!known->is_word || stands_alone(text, at, at + size)))
      longest = std::max(longest, size);
  }
  return longest;
}

}  // namespace looptap::secrets
