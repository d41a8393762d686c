// The background thread of one store, and the files that wait for it.
#pragma once

#include <deque>
#include <looptap/plugin/threads.hpp>
#include <set>

#include "base/abandonable_thread.hpp"
#include "registry/instance.hpp"
#include "runtime/host/held_files.hpp"
#include "runtime/host/pending_uploads.hpp"

namespace looptap::runtime {

struct Upload {
  std::shared_ptr<HeldFile> file;
  std::string name;
  bool overwrite;
};

class StoreWorker : public std::enable_shared_from_this<StoreWorker> {
 public:
  StoreWorker(std::shared_ptr<registry::Instance> instance, PendingUploads& pending);

  const PendingUploads::Store& store() const { return store_; }
  void start();
  void add(Upload upload);
  /// Says that no more files will come. From then on it retries after the shortest pause.
  void finish();
  /// Waits until all is stored and the plugin is closed, or else abandons it.
  void join(std::chrono::steady_clock::time_point deadline);
  /// What was not stored, or "".
  std::string report() const;

 private:
  enum class Result : std::uint8_t { stored, file_is_gone, refused, worth_a_retry };
  using Key = std::pair<const HeldFile*, std::string>;  // a file and its artifact name

  void run();
  Result attempt(const Upload& upload);
  // These two expect the lock to be held.
  void enqueue(Upload upload);
  void settle(const Upload& upload, Result result);
  PendingUploads::Entry entry_for(const Upload& upload) const;

  std::shared_ptr<registry::Instance> instance_;
  PendingUploads& pending_;  // the instance keeps it alive
  PendingUploads::Store store_;
  base::AbandonableThread thread_;

  mutable std::mutex mutex_;
  detail::SteadyCondition changed_;
  std::deque<Upload> waiting_;
  std::set<Key> waiting_keys_;
  std::optional<Upload> in_progress_;
  std::map<Key, std::shared_ptr<HeldFile>> failed_;  // for good
  std::string last_failure_;
  bool is_finished_ = false;
  bool is_abandoned_ = false;
};

}  // namespace looptap::runtime
