#include "net/http.hpp"

#include <curl/curl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cctype>

#include "support/text/text.hpp"

namespace looptap::plugins {
namespace {

std::size_t take_body(char* data, std::size_t /*one*/, std::size_t size, void* reply) noexcept {
  constexpr std::size_t longest_reply = 64 << 20;
  std::string& body = static_cast<HttpReply*>(reply)->body;
  return body.append(data, size).size() <= longest_reply ? size : 0;
}

std::size_t take_header(char* data, std::size_t /*one*/, std::size_t size, void* reply) noexcept {
  const std::string_view line(data, size);
  if (const std::size_t colon = line.find(':'); colon != line.npos) {
    static_cast<HttpReply*>(reply)->headers[lower(line.substr(0, colon))] =
        trim(line.substr(colon + 1));
  }
  return size;
}

int ask_to_give_up(void* should, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
  return (*static_cast<std::function<bool()>*>(should))() ? 1 : 0;
}

/// A bundled libcurl does not know where this system keeps them.
const char* certificates() {
  if (const char* given = std::getenv("SSL_CERT_FILE"); given != nullptr && *given != '\0')
    return given;
  for (const char* file : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                           "/etc/ssl/ca-bundle.pem"}) {
    if (access(file, R_OK) == 0) return file;
  }
  return nullptr;
}

}  // namespace

HttpClient::HttpClient(std::function<bool()> should_give_up)
    : should_give_up_(std::move(should_give_up)), handle_(curl_easy_init(), curl_easy_cleanup) {
  if (!handle_) throw std::runtime_error("libcurl could not start");
}

HttpReply HttpClient::send(const HttpRequest& request) {
  CURL* curl = handle_.get();
  curl_easy_reset(curl);
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(curl_slist_append(nullptr, "Expect:"),
                                                             curl_slist_free_all);
  for (const std::string& header : request.headers)
    curl_slist_append(headers.get(), header.c_str());

  HttpReply reply;
  curl_easy_setopt(curl, CURLOPT_URL, request.url.c_str());
  curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, request.method.c_str());
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  if (request.method == "HEAD") curl_easy_setopt(curl, CURLOPT_NOBODY, 1L);
  if (request.method == "POST" || request.method == "PUT") {
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request.body.empty() ? "" : request.body.data());
    curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE,
                     static_cast<curl_off_t>(request.body.size()));
  }
  if (!request.signature_scope.empty())
    curl_easy_setopt(curl, CURLOPT_AWS_SIGV4, request.signature_scope.c_str());
  if (!request.credentials.empty())
    curl_easy_setopt(curl, CURLOPT_USERPWD, request.credentials.c_str());
  if (const char* file = certificates()) curl_easy_setopt(curl, CURLOPT_CAINFO, file);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, 10L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, 60L);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, take_body);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &reply);
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, take_header);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &reply);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, ask_to_give_up);
  curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &should_give_up_);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);

  const CURLcode result = curl_easy_perform(curl);
  if (result == CURLE_ABORTED_BY_CALLBACK) return {0, "no answer came in time"};
  if (result != CURLE_OK) return {0, curl_easy_strerror(result)};
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &reply.status);
  return reply;
}

}  // namespace looptap::plugins
