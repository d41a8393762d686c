// The background thread of one trace handler or trace source.
#pragma once

#include "base/abandonable_thread.hpp"
#include "registry/instance.hpp"
#include "runtime/windows/decoder.hpp"
#include "runtime/windows/handler_queue.hpp"

namespace looptap::runtime {

/// Its thread keeps it alive, so that the run can walk away from a handler that hangs.
class HandlerWorker : public std::enable_shared_from_this<HandlerWorker> {
 public:
  /// `timeout` is how long a plugin may make no progress before it counts as stuck.
  HandlerWorker(std::shared_ptr<registry::Instance> instance,
                std::chrono::duration<double> timeout);

  const std::shared_ptr<HandlerQueue>& queue() const { return queue_; }
  void start();
  /// Waits until it has emptied its finished queue and closed the plugin, or else abandons it.
  void join(std::chrono::steady_clock::time_point deadline);
  bool is_done() const { return thread_.is_done(); }
  double cpu_seconds() const { return cpu_seconds_; }
  /// What went wrong or was lost, or "". Any thread.
  std::string report() const;
  /// Of its queue, and the windows that it could not write. Any thread.
  Losses losses() const;

  /// Whether the caller is one of these threads, which must never wait for room in a queue.
  static bool is_current_thread();
  /// In a trace source's on_window_close, the handlers that wait for its records. Else null.
  static const Recipients* closing_window();
  /// On one of these threads, the clock of its latest window.
  static std::optional<record::TickMap> window_clock();

 private:
  void run();
  void handle(WindowOpen& open);
  void handle(const ActionChange& change) { decoder_.note(change); }
  void handle(const Batch& batch) { deliver(decoder_.decode(batch)); }
  void handle(const Added& added) { deliver(added->records()); }
  void handle(WindowClose& close);
  static void handle(const HandlerTask& task) { task(); }
  void deliver(std::span<const looptap_record> records);
  void check(const std::optional<registry::Failure>& failure);

  std::shared_ptr<registry::Instance> instance_;
  std::shared_ptr<HandlerQueue> queue_;
  std::chrono::duration<double> timeout_;
  Decoder decoder_;
  std::int64_t first_batch_ = 0;
  bool skips_window_ = false;  // the disk was full in it

  mutable std::mutex mutex_;  // for the four below, which report() reads
  std::string failure_;
  std::string disk_failure_;
  std::int64_t unwritten_windows_ = 0;
  std::int64_t first_unwritten_step_ = 0;

  base::AbandonableThread thread_;
  std::atomic<double> cpu_seconds_{0};
  std::atomic<bool> abandoned_{false};
};

}  // namespace looptap::runtime
