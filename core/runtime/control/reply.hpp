#pragma once

#include "base/log.hpp"
#include "formats/control/control_files.hpp"

namespace looptap::runtime {

/// This rank's answer to one request of `looptap ctl`. For one thread at a time. If it is destroyed
/// without a final answer it sends an error, so that the sender never waits in vain.
class Reply {
 public:
  Reply(formats::ControlFiles files, std::string id, std::int64_t rank, base::Log& log)
      : files_(std::move(files)), id_(std::move(id)), rank_(rank), log_(log) {}
  Reply(const Reply&) = delete;
  Reply& operator=(const Reply&) = delete;
  ~Reply() {
    if (!is_done_) fail("the run or the plugin ended before it had answered");
  }

  const std::string& id() const { return id_; }
  /// Whether the sender has given up, or was killed.
  bool is_withdrawn() const;

  /// Tells the sender that the work has begun, and may take any time.
  void accept() { send({{"done", false}}); }
  void finish(nlohmann::json answer);
  void fail(const std::string& reason) { finish({{"error", reason}}); }
  /// For a request that is wrong, and would fail again.
  void refuse(const std::string& reason) { finish({{"error", reason}, {"is_wrong", true}}); }

 private:
  void send(const nlohmann::json& message) const;

  formats::ControlFiles files_;
  std::string id_;
  std::int64_t rank_;
  base::Log& log_;
  bool is_done_ = false;
};

}  // namespace looptap::runtime
