// A run's stores.
#pragma once

#include "runtime/events/event_bus.hpp"
#include "runtime/host/store_worker.hpp"

namespace looptap::runtime {

/// Hands each announced file to the stores that take it. It belongs to the loop's thread.
class Stores {
 public:
  Stores(EventBus& bus, HeldFiles& files, PendingUploads& pending)
      : bus_(bus), files_(files), pending_(pending) {}

  /// Takes a store that has started. Add all of them before any callback subscribes.
  void add(std::shared_ptr<registry::Instance> store);
  /// Starts their threads, once the whole run has started, with what earlier attempts left.
  void launch();
  /// Waits until all is stored, or `timeout` has passed.
  void close(std::chrono::duration<double> timeout);
  /// A line for each store: what it did not store, or "".
  std::vector<std::string> reports() const;

 private:
  void queue_earlier_uploads();
  void offer(const Args& artifact);

  EventBus& bus_;
  HeldFiles& files_;
  PendingUploads& pending_;
  std::vector<std::shared_ptr<StoreWorker>> workers_;
  std::vector<std::shared_ptr<HeldFile>> without_store_;  // their store has left the config
  bool has_warned_ = false;
};

}  // namespace looptap::runtime
