#include "secrets/redact.hpp"

#include <algorithm>
#include <looptap/plugin/json.hpp>
#include <nlohmann/json.hpp>
#include <utility>

#include "secrets/context.hpp"
#include "secrets/known.hpp"
#include "secrets/names.hpp"
#include "secrets/shapes.hpp"

namespace looptap::secrets {
namespace {

/// Gives `add` the pieces of the redacted text.
template <class Add>
void for_each_piece(std::string_view text, bool is_code, const Add& add) {
  const char* copied = text.data();
  for (Search search(text, is_code); const auto secret = search.next();) {
    add(std::string_view(copied, secret->begin()));
    add(withheld_mark);
    copied = secret->data() + secret->size();
  }
  add(text.substr(copied - text.data()));
}

std::string redacted_copy(std::string_view text, bool is_code) {
  std::string result;
  for_each_piece(text, is_code, [&](std::string_view piece) { result += piece; });
  return result;
}

/// The redacted form of a JSON string, which is given with its quotes. Empty if it has no secret.
std::string replacement_for(std::string_view literal) {
  std::string_view text = literal.substr(1, literal.size() - 2);
  nlohmann::json unescaped;
  if (text.find('\\') != text.npos) unescaped = nlohmann::json::parse(literal, nullptr, false);
  if (unescaped.is_string()) text = unescaped.get_ref<const std::string&>();
  std::string replacement;
  if (Search(text).next()) append_json_string(replacement, redacted_copy(text, false));
  return replacement;
}

bool follows_escape(std::string_view text, std::size_t at) {
  return (at >= 2 && text[at - 2] == '\\') || (at >= 3 && text[at - 3] == '%');
}

}  // namespace

std::size_t Search::length_here() noexcept {
  const std::string_view rest = text_.substr(at_);
  std::size_t length = known_length(text_, at_);
  const char before = at_ == 0 ? ' ' : text_[at_ - 1];
  const bool starts_word = !is_alphanumeric(before) || follows_escape(text_, at_);
  if (starts_word) length = std::max(length, shape_length(rest));
  if (announced_.data() == rest.data())
    return std::max(length, std::exchange(announced_, {}).size());
  if (!announced_.empty()) return length;
  if (rest.starts_with("://")) {
    announced_ = secret_in_login(rest.substr(3));
  } else if (starts_word && !is_sign_in_name(before) &&
             (is_alphanumeric(rest[0]) || is_sign_in_name(rest[0]))) {
    announced_ = secret_after_name(rest, is_code_);
  }
  return length;
}

std::optional<std::string_view> Search::next() noexcept {
  for (; at_ < text_.size(); ++at_) {
    const std::size_t begin = at_;
    std::size_t end = begin + length_here();
    if (end == begin) continue;
    for (++at_; at_ < end; ++at_) {  // secrets may overlap
      end = std::max(end, at_ + known_length(text_, at_));
      if (announced_.data() == &text_[at_])
        end = std::max(end, at_ + std::exchange(announced_, {}).size());
    }
    return text_.substr(begin, end - begin);
  }
  return std::nullopt;
}

std::string redact(std::string_view text, bool is_code) {
  learn_from_process();
  return redacted_copy(text, is_code);
}

std::string redact_json(std::string_view text) {
  learn_from_process();
  std::string result;
  std::size_t copied = 0;
  std::string_view last_clean;
  for (std::size_t open = 0, close = 0; (open = text.find('"', open)) != text.npos;
       open = close + 1) {
    for (close = open + 1; close < text.size() && text[close] != '"';)
      close += text[close] == '\\' ? 2 : 1;
    if (close >= text.size()) break;
    const std::string_view inside = text.substr(open + 1, close - open - 1);
    // Readers need the keys of the format, even if somebody's password is such a word.
    if (text.substr(close + 1).starts_with(':') && inside.size() < 20 &&
        std::ranges::all_of(inside, [](char c) { return is_lower(c) || c == '_'; }))
      continue;
    if (inside == last_clean) continue;  // as a metric's name is, line after line
    const std::string replacement = replacement_for(text.substr(open, close + 1 - open));
    if (replacement.empty()) {
      last_clean = inside;
      continue;
    }
    result.append(text.substr(copied, open - copied)).append(replacement);
    copied = close + 1;
  }
  return result.append(text.substr(copied));
}

void redact_into(std::span<char> field, std::string_view text) noexcept {
  std::size_t size = 0;
  for_each_piece(text, false, [&](std::string_view piece) {
    size += piece.copy(field.data() + size, field.size() - 1 - size);
  });
  field[size] = '\0';
}

void learn_from(std::string_view text) {
  for (Search search(text); const auto secret = search.next();) withhold(*secret);
}

}  // namespace looptap::secrets
