// Tells the environment's secrets from its settings, and keeps them out of other text.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

namespace looptap::plugins {

inline constexpr std::string_view withheld_mark = "[withheld]";

/// By its words, so that PGPASSWORD is one, and MAX_TOKENS and TOKENIZERS_PARALLELISM are not.
bool names_a_secret(std::string_view name);
bool looks_like_a_secret(std::string_view value);

class Secrets {
 public:
  /// Finds those of this process's environment and command line. `patterns` are globs of further
  /// variables to withhold.
  explicit Secrets(const std::vector<std::string>& patterns);

  /// The variables that are no secrets, with secrets taken out of their values.
  const std::map<std::string, std::string>& environment() const { return environment_; }
  std::size_t withheld() const { return withheld_; }
  /// With secrets taken out, such as what follows --api-key.
  const std::vector<std::string>& command() const { return command_; }

  /// Makes one more value known as a secret, unless it is so short that it would match all over.
  void add(std::string_view value);
  /// The offset and length of each known secret that `text` holds, where it first stands.
  std::vector<std::pair<std::size_t, std::size_t>> find_in(std::string_view text) const;
  /// Takes out the known secrets.
  std::string without_known(std::string text) const;
  /// Also takes out logins in URLs and the values of assignments such as token=abc, and adds them
  /// to the known secrets.
  std::string scrub(std::string text);
  /// Whether it holds a private key, or the value of a withheld variable.
  bool appear_in(std::string_view text) const;

 private:
  struct LongestFirst {  // since one secret may hold another
    bool operator()(const std::string& a, const std::string& b) const {
      return a.size() != b.size() ? a.size() > b.size() : a < b;
    }
  };

  void read_command();
  void scrub_logins(std::string& text);
  void scrub_assignments(std::string& text);

  std::map<std::string, std::string> environment_;
  std::vector<std::string> command_;
  std::vector<std::string> withheld_values_;
  std::set<std::string, LongestFirst> known_;
  std::size_t withheld_ = 0;
};

}  // namespace looptap::plugins
