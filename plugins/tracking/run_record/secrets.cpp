#include "tracking/run_record/secrets.hpp"

#include <fnmatch.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "common/text.hpp"

namespace looptap::plugins {
namespace {

constexpr std::string_view withheld_mark = "[withheld]";
/// Shorter values, such as "1" or "true", would match all over.
constexpr std::size_t shortest_secret = 6;

bool is_word_character(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0; }

/// By words, so that MAX_TOKENS and TOKENIZERS_PARALLELISM are kept and PGPASSWORD is not.
bool names_a_secret(std::string_view name) {
  constexpr std::array<std::string_view, 7> anywhere = {
      "secret", "passw", "passphrase", "credential", "apikey", "private", "webhook"};
  constexpr std::array<std::string_view, 4> at_the_end = {"token", "key", "pass", "cookie"};
  constexpr std::array<std::string_view, 12> whole = {
      "auth", "authorization", "pat",  "pwd",   "pw",     "dsn",
      "jwt",  "sas",           "keys", "creds", "bearer", "connection"};
  const std::string lowered = lower(name);
  if (lowered == "pwd") return false;
  for (auto begin = lowered.begin(); begin != lowered.end();) {
    const auto end = std::find_if_not(begin, lowered.end(), is_word_character);
    std::string_view word(begin, end);
    word = word.substr(0, word.find_last_not_of("0123456789") + 1);
    if (std::ranges::any_of(anywhere, [&](auto part) { return word.find(part) != word.npos; }) ||
        std::ranges::any_of(at_the_end, [&](auto part) { return word.ends_with(part); }) ||
        std::ranges::count(whole, word) > 0) {
      return true;
    }
    begin = end == lowered.end() ? end : end + 1;
  }
  return false;
}

bool looks_like_a_secret(std::string_view value) {
  constexpr std::array<std::string_view, 10> starts = {
      "ghp_", "gho_", "ghs_", "github_pat_", "glpat-", "hf_", "sk-", "xox", "AKIA", "eyJ"};
  return value.find("PRIVATE KEY-----") != value.npos ||
         (value.size() >= 20 &&
          std::ranges::any_of(starts, [&](auto start) { return value.starts_with(start); }));
}

/// What stands before the @ in "https://user:password@host".
void scrub_logins(std::string& text) {
  for (std::size_t at = text.find("://"); at != text.npos; at = text.find("://", at + 3)) {
    const std::size_t host_end = std::min(text.find_first_of("/ \n", at + 3), text.size());
    const std::size_t sign = text.rfind('@', host_end - 1);
    if (sign != text.npos && sign > at) text.replace(at + 3, sign - at - 3, withheld_mark);
  }
}

/// What follows the = in "token=abc", as in a URL or a list of overrides.
void scrub_assignments(std::string& text) {
  constexpr const char* separators = " \n;&?,=";
  for (std::size_t sign = text.find('=', 1); sign != text.npos; sign = text.find('=', sign + 1)) {
    const std::size_t name = text.find_last_of(separators, sign - 1) + 1;
    if (!names_a_secret(std::string_view(text).substr(name, sign - name))) continue;
    const std::size_t end = std::min(text.find_first_of(" \n;&", sign), text.size());
    text.replace(sign + 1, end - sign - 1, withheld_mark);
  }
}

}  // namespace

Secrets::Secrets(const std::vector<std::string>& patterns) {
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::string name(text.substr(0, text.find('=')));
    const std::string value(text.substr(std::min(name.size() + 1, text.size())));
    const auto matches = [&](const std::string& glob) {
      return fnmatch(glob.c_str(), name.c_str(), 0) == 0;
    };
    if (names_a_secret(name) || looks_like_a_secret(value) ||
        std::ranges::any_of(patterns, matches)) {
      ++withheld_;
      if (value.size() >= shortest_secret) values_.push_back(value);
    } else {
      environment_[name] = value;
    }
  }
  std::ranges::sort(values_, std::greater(), &std::string::size);  // one may hold another
  for (auto& [name, value] : environment_) value = scrub(value);
}

std::string Secrets::scrub(std::string text) const {
  for (const std::string& secret : values_) {
    for (std::size_t at = text.find(secret); at != text.npos;
         at = text.find(secret, at + withheld_mark.size())) {
      text.replace(at, secret.size(), withheld_mark);
    }
  }
  scrub_logins(text);
  scrub_assignments(text);
  return text;
}

std::vector<std::string> Secrets::scrub_command(std::vector<std::string> words) const {
  bool follows_flag = false;
  for (std::string& word : words) {
    const bool is_flag = word.starts_with('-') && word.find('=') == word.npos;
    const bool is_secret = (follows_flag && !is_flag) || looks_like_a_secret(word);
    follows_flag = is_flag && names_a_secret(word);
    word = is_secret ? std::string(withheld_mark) : scrub(word);
  }
  return words;
}

bool Secrets::appear_in(std::string_view text) const {
  return text.find("PRIVATE KEY-----") != text.npos ||
         std::ranges::any_of(
             values_, [&](const std::string& secret) { return text.find(secret) != text.npos; });
}

}  // namespace looptap::plugins
