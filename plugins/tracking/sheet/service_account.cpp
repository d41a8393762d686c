#include "tracking/sheet/service_account.hpp"

#include <openssl/evp.h>
#include <openssl/pem.h>

#include <algorithm>
#include <fstream>

#include "support/text/shallow_json.hpp"

namespace looptap::plugins {
namespace {

const unsigned char* bytes_of(const std::string& text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}
unsigned char* bytes_of(std::string& text) { return reinterpret_cast<unsigned char*>(text.data()); }

std::string base64url(const std::string& bytes) {
  std::string text((4 * ((bytes.size() + 2) / 3)) + 1, '\0');
  text.resize(EVP_EncodeBlock(bytes_of(text), bytes_of(bytes), static_cast<int>(bytes.size())));
  std::erase(text, '=');
  std::ranges::replace(text, '+', '-');
  std::ranges::replace(text, '/', '_');
  return text;
}

}  // namespace

ServiceAccount::ServiceAccount(const std::filesystem::path& key_file) {
  std::ifstream stream(key_file, std::ios::binary);
  if (!stream)
    throw std::system_error(errno, std::generic_category(), "cannot read " + key_file.string());
  std::string pem;
  try {
    const nlohmann::json key =
        parse_shallow_json(std::string(std::istreambuf_iterator<char>(stream), {}));
    email_ = key.at("client_email");
    token_url_ = key.at("token_uri");
    key_id_ = key.value("private_key_id", "");
    pem = key.at("private_key");
  } catch (const std::exception&) {
    throw std::runtime_error(
        key_file.string() +
        " is no service account's key, which is JSON with client_email, token_uri and private_key");
  }
  const std::unique_ptr<BIO, int (*)(BIO*)> source(
      BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())), BIO_free);
  const auto no_password = [](char*, int, int, void*) {
    return -1;
  };  // or OpenSSL would ask the terminal
  key_.reset(PEM_read_bio_PrivateKey(source.get(), nullptr, no_password, nullptr), EVP_PKEY_free);
  if (!key_ || EVP_PKEY_base_id(key_.get()) != EVP_PKEY_RSA) {
    throw std::runtime_error("the private_key in " + key_file.string() +
                             " is no RSA key in PEM form");
  }
}

std::string ServiceAccount::assertion(const std::string& scopes) const {
  const std::time_t now = std::time(nullptr);
  nlohmann::json header{{"alg", "RS256"}, {"typ", "JWT"}};
  if (!key_id_.empty()) header["kid"] = key_id_;
  const nlohmann::json claims{
      {"iss", email_}, {"scope", scopes}, {"aud", token_url_}, {"iat", now}, {"exp", now + 3600}};
  const std::string message = base64url(header.dump()) + "." + base64url(claims.dump());

  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context(EVP_MD_CTX_new(),
                                                                   EVP_MD_CTX_free);
  std::string signature(EVP_PKEY_size(key_.get()), '\0');
  std::size_t size = signature.size();
  if (EVP_DigestSignInit(context.get(), nullptr, EVP_sha256(), nullptr, key_.get()) != 1 ||
      EVP_DigestSign(context.get(), bytes_of(signature), &size, bytes_of(message),
                     message.size()) != 1) {
    throw std::runtime_error("OpenSSL could not sign with the service account's key");
  }
  return message + "." + base64url(signature.substr(0, size));
}

}  // namespace looptap::plugins
