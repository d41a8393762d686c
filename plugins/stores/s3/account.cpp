#include "stores/s3/account.hpp"

#include <fstream>
#include <looptap/plugin/process.hpp>
#include <map>
#include <nlohmann/json.hpp>
#include <utility>

#include "support/text/text.hpp"

namespace looptap::plugins {
namespace {

std::string first_variable(std::initializer_list<const char*> names,
                           const std::string& fallback = "") {
  for (const char* name : names) {
    if (const char* value = std::getenv(name); value != nullptr && *value != '\0') return value;
  }
  return fallback;
}

using Profile = std::map<std::string, std::string>;

/// Boost's INI reader refuses these files, for their nested settings and repeated keys.
Profile read_section(std::string path, const std::string& name) {
  if (path.starts_with("~/")) path.replace(0, 1, first_variable({"HOME"}));
  std::ifstream file(path);
  Profile profile;
  bool is_inside = false;
  std::size_t parents_indent = std::string::npos;  // of a key that has settings nested below it
  for (std::string raw; std::getline(file, raw);) {
    const std::string line(trim(raw));
    if (line.starts_with('[')) {
      is_inside = trim(line.substr(1, line.find(']') - 1)) == name;
      parents_indent = std::string::npos;
    }
    const std::size_t equals = line.find('=');
    const std::size_t indent = raw.find_first_not_of(" \t");
    if (!is_inside || equals == line.npos || indent > parents_indent) continue;
    if (line.starts_with('#') || line.starts_with(';')) continue;
    const std::string value(trim(line.substr(equals + 1)));
    profile[lower(trim(line.substr(0, equals)))] = value;
    parents_indent = value.empty() ? indent : std::string::npos;
  }
  return profile;
}

std::string profile_name() { return first_variable({"AWS_PROFILE"}, "default"); }

/// The credentials file comes before the config file.
Profile read_profile() {
  const std::string name = profile_name();
  const std::string config = first_variable({"AWS_CONFIG_FILE"}, "~/.aws/config");
  Profile profile =
      read_section(first_variable({"AWS_SHARED_CREDENTIALS_FILE"}, "~/.aws/credentials"), name);
  // A token belongs to its key, so the keys of the two files are never mixed.
  if (profile.contains("aws_access_key_id")) profile.try_emplace("aws_session_token");
  profile.merge(read_section(config, "profile " + name));
  if (name == "default") profile.merge(read_section(config, name));
  return profile;
}

S3Credentials keys_in(Profile& profile) {
  return {profile["aws_access_key_id"], profile["aws_secret_access_key"],
          profile["aws_session_token"]};
}

bool is_whole(const S3Credentials& credentials) {
  return !credentials.key_id.empty() && !credentials.secret.empty();
}

/// No message quotes the command or what it printed, since either may hold a secret.
S3Credentials run_credential_process(const std::string& command) {
  const std::string what = "the credential_process of the AWS profile '" + profile_name() + "'";
  const ProgramResult result = run_program({"/bin/sh", "-c", command + "\ntest $? = 0"});
  if (!result.succeeded) throw std::runtime_error(what + " failed; run it by hand to see why");
  const auto answer = nlohmann::json::parse(result.output, nullptr, false);
  const auto text = [&](const char* key) {
    return answer.contains(key) && answer[key].is_string() ? answer[key].get<std::string>() : "";
  };
  S3Credentials credentials{text("AccessKeyId"), text("SecretAccessKey"), text("SessionToken")};
  if (!is_whole(credentials))
    throw std::runtime_error(what + " printed no JSON with AccessKeyId and SecretAccessKey");
  return credentials;
}

}  // namespace

S3Account S3Account::find() {
  Profile profile = read_profile();
  S3Account account{
      {first_variable({"AWS_ACCESS_KEY_ID"}), first_variable({"AWS_SECRET_ACCESS_KEY"}),
       first_variable({"AWS_SESSION_TOKEN"})},
      first_variable({"AWS_REGION", "AWS_DEFAULT_REGION"}, profile["region"]),
      first_variable({"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"}, profile["endpoint_url"])};
  if (account.credentials.key_id.empty()) account.credentials = keys_in(profile);
  const bool has_process =
      account.credentials.key_id.empty() && !profile["credential_process"].empty();
  if (!is_whole(account.credentials) && !has_process) {
    throw std::runtime_error(
        "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give the AWS profile '" +
        profile_name() + "' keys or a credential_process");
  }
  if (account.region.empty()) account.region = "us-east-1";
  account.endpoint.erase(account.endpoint.find_last_not_of('/') + 1);
  return account;
}

bool S3Account::renew() {
  Profile profile = read_profile();
  S3Credentials found = keys_in(profile);
  if (!is_whole(found) && !profile["credential_process"].empty())
    found = run_credential_process(profile["credential_process"]);
  return is_whole(found) && std::exchange(credentials, found) != found;
}

}  // namespace looptap::plugins
