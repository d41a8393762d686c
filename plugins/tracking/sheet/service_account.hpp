// A Google service account's key, and the signed assertion that it trades for an access token.
#pragma once

#include <filesystem>
#include <memory>
#include <string>

struct evp_pkey_st;

namespace looptap::plugins {

class ServiceAccount {
 public:
  /// Throws unless the file is such a key. The message never quotes it.
  explicit ServiceAccount(const std::filesystem::path& key_file);

  const std::string& email() const { return email_; }
  const std::string& token_url() const { return token_url_; }
  /// A JWT that is good for an hour.
  std::string assertion(const std::string& scopes) const;

 private:
  std::string email_;
  std::string key_id_;
  std::string token_url_;
  std::shared_ptr<evp_pkey_st> key_;
};

}  // namespace looptap::plugins
