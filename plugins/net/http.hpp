// An HTTP client on libcurl, which reuses its connection.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "support/text/text.hpp"  // IWYU pragma: export

namespace looptap::plugins {

struct HttpRequest {
  std::string method;
  std::string url;
  std::vector<std::string> headers{};
  std::string_view body{};
  /// For AWS's signature: "aws:amz:REGION:s3".
  std::string signature_scope{};
  /// "KEY_ID:SECRET" for that signature; or else "USER:PASSWORD".
  std::string credentials{};
};

struct HttpReply {
  long status = 0;  // 0 if none came, and then the body says why
  std::string body{};
  std::map<std::string, std::string> headers{};  // by their names in lower case

  bool is_ok() const { return status / 100 == 2; }
  bool is_worth_a_retry() const {
    return status == 0 || status == 408 || status == 429 || status >= 500;
  }
};

class HttpClient {
 public:
  /// A request ends early once `should_give_up` is true. It is asked about once a second.
  explicit HttpClient(std::function<bool()> should_give_up);

  HttpReply send(const HttpRequest& request);

 private:
  std::function<bool()> should_give_up_;
  std::unique_ptr<void, void (*)(void*)> handle_;
};

}  // namespace looptap::plugins
