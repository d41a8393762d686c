// The background thread of one store, and the files that wait for it.
#pragma once

#include <deque>
#include <looptap/plugin/threads.hpp>

#include "base/abandonable_thread.hpp"
#include "registry/instance.hpp"

namespace looptap::runtime {

/// An announced file. Retention cannot remove it until the last pointer to it is gone.
struct HeldFile {
  std::string path;
  std::function<void()> removal{};  // set once retention has asked
  std::atomic<bool> is_unsaved{false};

  ~HeldFile() {
    if (removal && !is_unsaved) removal();
  }
};

struct Upload {
  std::shared_ptr<HeldFile> file;
  std::string name;
  bool overwrite;
};

class StoreWorker : public std::enable_shared_from_this<StoreWorker> {
 public:
  explicit StoreWorker(std::shared_ptr<registry::Instance> instance)
      : instance_(std::move(instance)) {}

  bool takes(std::string_view artifact_name) const;
  void start();
  void add(Upload upload);
  /// No more will come, so it stops pausing for long.
  void finish();
  /// Waits until all is stored and the plugin is closed, or else abandons it.
  void join(std::chrono::steady_clock::time_point deadline);
  /// What was not stored, or "".
  std::string report() const;

 private:
  void run();
  /// False if it is worth another try.
  bool attempt(const Upload& upload);

  std::shared_ptr<registry::Instance> instance_;
  base::AbandonableThread thread_;

  mutable std::mutex mutex_;
  SteadyCondition changed_;
  std::deque<Upload> waiting_;  // the first is in hand
  std::vector<std::shared_ptr<HeldFile>> refused_;
  std::string last_failure_;
  bool is_finished_ = false;
  bool is_abandoned_ = false;
};

}  // namespace looptap::runtime
