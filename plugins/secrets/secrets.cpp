#include "secrets/secrets.hpp"

#include <fnmatch.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <boost/algorithm/string/replace.hpp>
#include <fstream>

#include "common/text.hpp"

namespace looptap::plugins {
namespace {

/// Shorter values, such as "1" or "true", would match all over.
constexpr std::size_t shortest_secret = 6;

bool is_word_character(char c) { return std::isalnum(c, std::locale::classic()); }

}  // namespace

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
void Secrets::scrub_logins(std::string& text) {
  for (std::size_t at = text.find("://"); at != text.npos; at = text.find("://", at + 3)) {
    const std::size_t host_end = std::min(text.find_first_of("/ \n", at + 3), text.size());
    const std::size_t sign = text.rfind('@', host_end - 1);
    if (sign == text.npos || sign < at) continue;
    const std::string login = text.substr(at + 3, sign - at - 3);
    if (login.find(':') != login.npos) add(login.substr(login.find(':') + 1));
    text.replace(at + 3, login.size(), withheld_mark);
  }
}

/// What follows the = in "token=abc", as in a URL or a list of overrides.
void Secrets::scrub_assignments(std::string& text) {
  constexpr const char* separators = " \n;&?,=";
  for (std::size_t sign = text.find('=', 1); sign != text.npos; sign = text.find('=', sign + 1)) {
    const std::size_t name = text.find_last_of(separators, sign - 1) + 1;
    if (!names_a_secret(std::string_view(text).substr(name, sign - name))) continue;
    const char first = text[sign + 1];
    const bool is_quoted = first == '"' || first == '\'';
    const std::size_t begin = sign + (is_quoted ? 2 : 1);
    std::size_t end = is_quoted ? text.find(first, begin) : text.find_first_of(" \n;&\"", begin);
    while (end != text.npos && text[end - 1] == '\\') end = text.find(text[end], end + 1);
    const std::string value = text.substr(begin, end - begin);
    add(value);
    text.replace(begin, value.size(), withheld_mark);
  }
}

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
      if (value.size() >= shortest_secret) withheld_values_.push_back(value);
      add(value);
    } else {
      environment_[name] = value;
    }
  }
  read_command();
  for (auto& [name, value] : environment_) value = scrub(value);
  // Again, for the secrets that only a later variable or word gave away.
  for (auto& [name, value] : environment_) value = without_known(value);
  for (std::string& word : command_) word = without_known(word);
}

void Secrets::read_command() {
  std::ifstream file("/proc/self/cmdline", std::ios::binary);
  bool follows_flag = false;
  for (std::string word; std::getline(file, word, '\0');) {
    const bool is_flag = word.starts_with('-') && word.find('=') == word.npos;
    const bool is_secret = (follows_flag && !is_flag) || looks_like_a_secret(word);
    follows_flag = is_flag && names_a_secret(word);
    if (is_secret) add(word);
    command_.push_back(is_secret ? std::string(withheld_mark) : scrub(word));
  }
}

void Secrets::add(std::string_view value) {
  if (value.size() < shortest_secret || withheld_mark.find(value) != value.npos) return;
  known_.emplace(value);
  std::string in_quotes(value);  // as YAML and JSON spell it
  boost::replace_all(in_quotes, "\\", "\\\\");
  boost::replace_all(in_quotes, "\"", "\\\"");
  boost::replace_all(in_quotes, "\n", "\\n");
  known_.insert(std::move(in_quotes));
}

std::vector<std::pair<std::size_t, std::size_t>> Secrets::find_in(std::string_view text) const {
  std::vector<std::pair<std::size_t, std::size_t>> places;
  for (const std::string& secret : known_) {
    if (const std::size_t at = text.find(secret); at != text.npos)
      places.emplace_back(at, secret.size());
  }
  return places;
}

std::string Secrets::without_known(std::string text) const {
  for (const std::string& secret : known_) boost::replace_all(text, secret, withheld_mark);
  return text;
}

std::string Secrets::scrub(std::string text) {
  text = without_known(std::move(text));
  scrub_logins(text);
  scrub_assignments(text);
  return text;
}

bool Secrets::appear_in(std::string_view text) const {
  return text.find("PRIVATE KEY-----") != text.npos ||
         std::ranges::any_of(withheld_values_, [&](const std::string& secret) {
           return text.find(secret) != text.npos;
         });
}

}  // namespace looptap::plugins
