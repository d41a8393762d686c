// Signed-in calls of Google's APIs, within one account's quotas.
#pragma once

#include <deque>
#include <nlohmann/json.hpp>

#include "net/http.hpp"
#include "tracking/sheet/deadline.hpp"
#include "tracking/sheet/service_account.hpp"

namespace looptap::plugins {

/// A temporary failure. Whoever retries must read the sheet again: the call may have worked.
struct TemporaryFailure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

class GoogleApi {
 public:
  GoogleApi(ServiceAccount account, Deadline& deadline);

  const std::string& email() const { return account_.email(); }
  /// A GET, or with a body a POST. Throws.
  nlohmann::json call(const std::string& url, const nlohmann::json& body = nullptr);

 private:
  using Clock = std::chrono::steady_clock;
  void sign_in();
  void keep_within_quota(std::deque<Clock::time_point>& recent);

  ServiceAccount account_;
  Deadline& deadline_;
  HttpClient http_;
  std::string token_;
  Clock::time_point renew_at_;
  std::deque<Clock::time_point> reads_;
  std::deque<Clock::time_point> writes_;
};

}  // namespace looptap::plugins
