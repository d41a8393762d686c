// Sends what a run folder holds and the server lacks. The folder is the queue, and its mlflow.json
// says how far that has been sent.
#pragma once

#include "tracking/mlflow/protocol.hpp"
#include "tracking/mlflow/sender/server.hpp"

namespace looptap::plugins::mlflow {

/// After an Outage or a Rejection, each function carries on where it was when it is called again.
class Sender {
 public:
  using Say = std::function<void(Line, const std::string&)>;
  struct Progress {
    int version = 1;
    std::string server;
    std::string marker;  ///< a tag by which a run is found if the answer to its making is lost
    std::string run_id;
    bool has_params = false;
    std::int64_t metrics_offset = 0;
    std::int64_t files_offset = 0;
    std::map<std::string, std::string> metric_keys;
    std::vector<std::string> finding_tags;
  };

  /// Unless the job itself has started this, only files inside the folder are sent: it may be a
  /// stranger's.
  Sender(std::filesystem::path folder, Server& server, Say say, bool is_jobs, bool starts_anew);

  /// The run, its parameters, and the metrics and files so far.
  void send_news();
  /// The findings, the report and how the run has ended. Returns false if it has not.
  bool send_end();

 private:
  void open_run();
  std::string find_experiment();
  void send_params();
  /// Both return whether there may be more.
  bool send_metrics();
  bool send_file();
  void upload(const std::filesystem::path& file);
  void send_entries(const char* kind, const std::vector<nlohmann::json>& entries);
  void send_findings(const nlohmann::json& report);
  void save() const;

  std::filesystem::path folder_;
  Server& server_;
  Say say_;
  bool is_jobs_;
  Progress progress_;
  std::map<std::string, std::string> config_;
  std::string artifact_root_;  // empty until the run is open
  bool has_warned_of_files_ = false;
  std::map<std::filesystem::path, std::filesystem::file_time_type> uploaded_;
};

}  // namespace looptap::plugins::mlflow
