// MLflow's REST API, with its variables for credentials.
#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>

#include "net/http.hpp"

namespace looptap::plugins::mlflow {

/// The same request may succeed later.
struct Outage : std::runtime_error {
  using std::runtime_error::runtime_error;
};
struct Rejection : std::runtime_error {
  Rejection(long status, const std::string& message) : runtime_error(message), status(status) {}
  long status;
};

/// Empty if it is not set.
std::string variable(const char* name);

/// Its functions throw Outage or Rejection.
class Server {
 public:
  /// Throws std::runtime_error unless MLFLOW_TRACKING_URI names a server.
  explicit Server(std::function<bool()> should_give_up);

  /// Without any credentials.
  const std::string& address() const { return address_; }
  nlohmann::json get(const std::string& endpoint, const char* key, const std::string& value);
  nlohmann::json post(const std::string& endpoint, const nlohmann::json& body);
  /// `root` is a run's artifact_uri. It does nothing if the file is gone.
  void upload(const std::filesystem::path& file, const std::string& root, const std::string& name);

 private:
  nlohmann::json send(const char* method, const std::string& path, std::string_view body,
                      const char* type);

  std::string uri_;
  std::string address_;
  HttpClient client_;
};

}  // namespace looptap::plugins::mlflow
