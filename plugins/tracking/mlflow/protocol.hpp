// What the plugin and its sender agree on.
#pragma once

#include <string_view>

namespace looptap::plugins::mlflow {

/// Lists the files to send, so that the list outlasts the job.
inline constexpr const char* files_topic = "mlflow_files";

/// The plugin's only word: the run is closing.
inline constexpr std::string_view closing = "c";
/// The first character of each of the sender's lines. The last two answer `closing`.
enum class Line : char { info = 'I', warning = 'W', done = 'D', stalled = 'S' };

inline bool is_server(std::string_view uri) {
  return uri.starts_with("http://") || uri.starts_with("https://");
}
inline constexpr const char* on_servers =
    "it must be a tracking server's address, such as http://localhost:5000 for `mlflow server`";

}  // namespace looptap::plugins::mlflow
