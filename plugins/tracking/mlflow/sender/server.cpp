#include "tracking/mlflow/sender/server.hpp"

#include <fmt/format.h>
#include <sys/mman.h>

#include <looptap/plugin/files/descriptor.hpp>

#include "tracking/mlflow/protocol.hpp"

namespace looptap::plugins::mlflow {

using nlohmann::json;

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

Server::Server(std::function<bool()> should_give_up)
    : uri_(variable("MLFLOW_TRACKING_URI")), client_(std::move(should_give_up)) {
  if (!is_server(uri_))
    throw std::runtime_error(std::string("set MLFLOW_TRACKING_URI; ") + on_servers);
  while (uri_.ends_with('/')) uri_.pop_back();
  address_ = uri_;
  const std::size_t host = uri_.find("//") + 2;
  if (const std::size_t at = uri_.rfind('@'); at != uri_.npos) address_.erase(host, at + 1 - host);
  if (const std::string file = variable("MLFLOW_TRACKING_SERVER_CERT_PATH"); !file.empty())
    setenv("SSL_CERT_FILE", file.c_str(), 1);
}

json Server::send(const char* method, const std::string& path, std::string_view body,
                  const char* type) {
  HttpRequest request{
      method, uri_ + "/api/2.0/" + path, {std::string("Content-Type: ") + type}, body};
  const std::string user = variable("MLFLOW_TRACKING_USERNAME");
  const std::string password = variable("MLFLOW_TRACKING_PASSWORD");
  if (!user.empty() && !password.empty()) {
    request.credentials = user + ":" + password;
  } else if (const std::string token = variable("MLFLOW_TRACKING_TOKEN"); !token.empty()) {
    request.headers.push_back("Authorization: Bearer " + token);
  }
  const HttpReply reply = client_.send(request);
  const json answer = json::parse(reply.body, nullptr, false);
  if (reply.is_ok() && answer.is_object()) return answer;
  if (reply.status == 0) throw Outage(reply.body);
  std::string reason = fmt::format("HTTP {}", reply.status);
  if (answer.is_object())
    reason += fmt::format(", {:.300}", printable(answer.value("message", "")));
  if (reply.status == 401 || reply.status == 403)
    reason += "; set MLFLOW_TRACKING_TOKEN, or MLFLOW_TRACKING_USERNAME and _PASSWORD";
  if (reply.is_worth_a_retry()) throw Outage(reason);
  throw Rejection(reply.status, reason);
}

json Server::get(const std::string& endpoint, const char* key, const std::string& value) {
  return send("GET", fmt::format("mlflow/{}?{}={}", endpoint, key, url_encoded(value)), "",
              "application/json");
}

json Server::post(const std::string& endpoint, const json& body) {
  return send("POST", "mlflow/" + endpoint,
              body.dump(-1, ' ', false, json::error_handler_t::replace), "application/json");
}

void Server::upload(const std::filesystem::path& file, const std::string& root,
                    const std::string& name) {
  constexpr std::string_view scheme = "mlflow-artifacts:";
  if (!root.starts_with(scheme)) {
    throw Rejection(0, "the server keeps its artifacts at " + printable(root) +
                           ", and does not take them itself; start it with --serve-artifacts");
  }
  std::string_view folder = std::string_view(root).substr(scheme.size());
  if (folder.starts_with("//")) folder.remove_prefix(std::min(folder.find('/', 2), folder.size()));

  detail::Descriptor opened;
  struct stat facts{};
  if (!opened.open(file.c_str(), O_RDONLY) || fstat(opened.get(), &facts) != 0) return;
  // Mapped, since a checkpoint may be larger than the memory that the job has left.
  const auto size = static_cast<std::size_t>(facts.st_size);
  void* bytes = mmap(nullptr, size + 1, PROT_READ, MAP_PRIVATE, opened.get(), 0);
  if (bytes == MAP_FAILED) throw Rejection(0, "it cannot be read");
  const std::shared_ptr<void> mapping(bytes, [size](void* it) { munmap(it, size + 1); });
  send("PUT", "mlflow-artifacts/artifacts" + url_encoded(fmt::format("{}/{}", folder, name), "/"),
       {static_cast<const char*>(bytes), size}, "application/octet-stream");
}

}  // namespace looptap::plugins::mlflow
