#include "stores/s3/s3_client.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <openssl/evp.h>

#include <array>
#include <fstream>
#include <looptap/plugin.hpp>
#include <looptap/plugin/text.hpp>
#include <thread>

#include "net/back_off.hpp"

namespace looptap::plugins {
namespace {

class Sha256 {
 public:
  Sha256() { EVP_DigestInit_ex(context_.get(), EVP_sha256(), nullptr); }
  Sha256& add(std::string_view bytes) {
    EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size());
    return *this;
  }
  std::string hex() {
    std::array<unsigned char, 32> digest{};
    EVP_DigestFinal_ex(context_.get(), digest.data(), nullptr);
    return fmt::format("{:02x}", fmt::join(digest, ""));
  }

 private:
  std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context_{EVP_MD_CTX_new(), EVP_MD_CTX_free};
};

std::string read_up_to(std::istream& file, std::size_t bytes) {
  std::string block(bytes, '\0');
  block.resize(file.read(block.data(), static_cast<std::streamsize>(bytes)).gcount());
  if (file.bad()) throw std::runtime_error("the file cannot be read");
  return block;
}

std::string xml_text(const std::string& xml, const std::string& tag) {
  const std::size_t open = xml.find("<" + tag + ">");
  const std::size_t begin = open + tag.size() + 2;
  return open == xml.npos ? "" : xml.substr(begin, xml.find('<', begin) - begin);
}

struct OtherRegion : std::runtime_error {
  explicit OtherRegion(std::string name)
      : std::runtime_error("the service keeps naming other regions, such as " + name),
        region(std::move(name)) {}
  std::string region;
};

/// The region that a redirect, or the refusal of a signature, names; or "". A redirect's Location
/// is never followed, so that credentials go only to the endpoint or to Amazon.
std::string region_named_by(HttpReply& reply) {
  if (reply.status != 301 && reply.status != 307 && reply.status != 400) return "";
  std::string region = reply.headers["x-amz-bucket-region"];
  if (region.empty()) region = xml_text(reply.body, "Region");
  return url_encoded(region) == region && region.find('.') == region.npos ? region : "";
}

bool has_expired(const std::string& code) {
  return code == "ExpiredToken" || code == "TokenRefreshRequired";
}

/// Finishing an upload may fail inside an answer of 200.
HttpReply checked(HttpReply reply) {
  const std::string code = xml_text(reply.body, "Code");
  if (reply.is_ok() && code.empty()) return reply;
  if (reply.status == 0) throw std::runtime_error(reply.body);
  const std::string message =
      printable(fmt::format("HTTP {} {}: {}", reply.status, code, xml_text(reply.body, "Message")));
  if (reply.is_ok() || reply.is_worth_a_retry() || reply.status == 307 ||
      code == "RequestTimeout" || code == "NoSuchUpload" || has_expired(code))
    throw std::runtime_error(message);
  throw Refusal(message);
}

}  // namespace

std::string S3Client::url_of(const std::string& bucket, const std::string& key) const {
  const std::string path = "/" + url_encoded(key, "/");
  if (!account_.endpoint.empty()) return account_.endpoint + "/" + url_encoded(bucket) + path;
  const std::string host = "s3." + region_ + ".amazonaws.com";
  // A dot in the name would not match Amazon's certificate.
  return "https://" +
         (bucket.find('.') == bucket.npos ? url_encoded(bucket) + "." + host
                                          : host + "/" + url_encoded(bucket)) +
         path;
}

HttpReply S3Client::send(const std::string& method, const std::string& url, std::string_view body,
                         std::vector<std::string> headers) {
  headers.insert(headers.end(), {"x-amz-content-sha256: " + Sha256().add(body).hex(),
                                 "Content-Type: application/octet-stream"});
  if (account_.credentials.key_id.empty()) account_.renew();
  const auto& [key_id, secret, session_token] = account_.credentials;
  if (!session_token.empty()) headers.push_back("x-amz-security-token: " + session_token);
  HttpReply reply = http_.send(
      {method, url, std::move(headers), body, "aws:amz:" + region_ + ":s3", key_id + ":" + secret});
  if (std::string region = region_named_by(reply); !region.empty() && region != region_)
    throw OtherRegion(std::move(region));
  return reply;
}

/// True if the service has refused the credentials, and there are other ones now.
bool S3Client::renews_credentials(const HttpReply& reply) {
  const std::string code = xml_text(reply.body, "Code");
  return (has_expired(code) || code.starts_with("InvalidToken") || code == "InvalidAccessKeyId") &&
         account_.renew();
}

HttpReply S3Client::send_renewing(const std::string& method, const std::string& url,
                                  std::string_view body) {
  const HttpReply reply = send(method, url, body);
  return renews_credentials(reply) ? send(method, url, body) : reply;
}

void S3Client::upload(const std::filesystem::path& path, const std::string& bucket,
                      const std::string& key, bool overwrite) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw Refusal("the file cannot be opened");
  Sha256 whole;
  std::size_t size = 0;
  for (std::string block; !(block = read_up_to(file, 1 << 20)).empty(); size += block.size())
    whole.add(block);
  const std::string digest = whole.hex();

  std::string& region = bucket_regions_.try_emplace(bucket, account_.region).first->second;
  // Each try starts afresh, since the check for an existing object needs the right region too.
  for (int redirects_left = 2;; --redirects_left) {
    region_ = region;
    try {
      upload_in_region(file, size, url_of(bucket, key), digest, overwrite);
      return;
    } catch (const OtherRegion& other) {
      if (redirects_left == 0) throw;
      region = other.region;
    }
  }
}

void S3Client::upload_in_region(std::istream& file, std::size_t size, const std::string& url,
                                const std::string& digest, bool overwrite) {
  constexpr std::size_t most_parts = 10'000;
  const std::vector<std::string> headers{"x-amz-meta-sha256: " + digest};
  HttpReply reply;
  // The answer to HEAD cannot say that the credentials have expired, so new ones repeat it.
  for (bool may_renew = true;; may_renew = false) {
    file.clear();
    file.seekg(0);
    if (!overwrite) {
      HttpReply there = send("HEAD", url);
      if (there.is_worth_a_retry()) checked(there);
      if (there.is_ok() && there.headers["x-amz-meta-sha256"] == digest)
        return;  // an earlier try has uploaded it
      if (there.is_ok()) throw Refusal("the object exists, with other contents");
    }
    reply = size <= part_size_ ? send("PUT", url, read_up_to(file, size), headers)
                               : send("POST", url + "?uploads=", {}, headers);
    if (!may_renew || !renews_credentials(reply)) break;
  }
  checked(reply);
  if (size > part_size_) {
    upload_in_parts(file, url, xml_text(reply.body, "UploadId"),
                    std::max(part_size_, (size / most_parts) + 1));
  }
}

void S3Client::upload_in_parts(std::istream& file, const std::string& url, const std::string& id,
                               std::size_t part_size) {
  constexpr int tries_for_a_part = 3;  // so that one failure does not restart the upload
  const std::string upload = "uploadId=" + url_encoded(id);
  try {
    std::string parts;
    int number = 1;
    for (std::string part; !(part = read_up_to(file, part_size)).empty(); ++number) {
      const std::string target = fmt::format("{}?partNumber={}&{}", url, number, upload);
      HttpReply reply = send_renewing("PUT", target, part);
      for (int attempt = 0; reply.is_worth_a_retry() && attempt + 1 < tries_for_a_part; ++attempt) {
        std::this_thread::sleep_for(back_off(attempt));
        reply = send_renewing("PUT", target, part);
      }
      parts += fmt::format("<Part><PartNumber>{}</PartNumber><ETag>{}</ETag></Part>", number,
                           checked(reply).headers["etag"]);
    }
    checked(send_renewing("POST", url + "?" + upload,
                          "<CompleteMultipartUpload>" + parts + "</CompleteMultipartUpload>"));
  } catch (...) {
    send("DELETE", url + "?" + upload);  // or the parts would be kept, and charged for
    throw;
  }
}

}  // namespace looptap::plugins
