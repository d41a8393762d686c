#include "tracking/sheet/google_api.hpp"

#include <fmt/format.h>

#include <looptap/plugin/text.hpp>

#include "support/text/shallow_json.hpp"

namespace looptap::plugins {
namespace {

nlohmann::json answer_of(const HttpReply& reply, const std::string& url) {
  if (reply.is_ok()) return parse_shallow_json(reply.body);
  const std::string message =
      fmt::format("{}: {}{}", url.substr(0, url.find('?')),
                  reply.status == 0 ? "" : fmt::format("HTTP {} ", reply.status),
                  printable(reply.body.substr(0, 400)));
  // Drive reports an exceeded quota with a 403, and Sheets with a 429.
  const bool is_over_quota =
      reply.status == 403 && reply.body.find("usageLimits") != std::string::npos;
  if (reply.is_worth_a_retry() || is_over_quota || reply.status == 401)
    throw TemporaryFailure(message);
  throw std::runtime_error(message);
}

}  // namespace

GoogleApi::GoogleApi(ServiceAccount account, Deadline& deadline)
    : account_(std::move(account)),
      deadline_(deadline),
      http_([&deadline] { return deadline.has_passed(); }) {}

void GoogleApi::sign_in() {
  const std::string form =
      "grant_type=" + url_encoded("urn:ietf:params:oauth:grant-type:jwt-bearer") + "&assertion=" +
      account_.assertion(
          "https://www.googleapis.com/auth/spreadsheets "
          "https://www.googleapis.com/auth/drive.metadata.readonly");
  const nlohmann::json answer =
      answer_of(http_.send({"POST", account_.token_url(), {}, form}), account_.token_url());
  token_ = answer.at("access_token");
  renew_at_ = Clock::now() + std::chrono::seconds(answer.value("expires_in", 3600) - 60);
}

void GoogleApi::keep_within_quota(std::deque<Clock::time_point>& recent) {
  constexpr std::size_t calls_a_minute = 55;  // of 60
  if (recent.size() == calls_a_minute) {
    const auto wait = recent.front() + std::chrono::minutes(1) - Clock::now();
    if (wait.count() > 0 && !deadline_.sleep(wait))
      throw std::runtime_error("this minute's quota is used up");
    recent.pop_front();
  }
  recent.push_back(Clock::now());
}

nlohmann::json GoogleApi::call(const std::string& url, const nlohmann::json& body) {
  keep_within_quota(body.is_null() ? reads_ : writes_);
  if (token_.empty() || Clock::now() >= renew_at_) sign_in();
  const std::string text = body.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  const HttpReply reply =
      http_.send({body.is_null() ? "GET" : "POST",
                  url,
                  {"Authorization: Bearer " + token_, "Content-Type: application/json"},
                  text});
  if (reply.status == 401) token_.clear();
  return answer_of(reply, url);
}

}  // namespace looptap::plugins
