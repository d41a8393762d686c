// A run's stores, and the announced files that retention must not remove until they have them.
#pragma once

#include "runtime/host/store_worker.hpp"
#include "runtime/loop/event_bus.hpp"

namespace looptap::runtime {

/// Any thread.
class HeldFiles {
 public:
  /// The file stays for as long as a copy of the result lives.
  std::shared_ptr<HeldFile> hold(const std::string& path);
  /// Calls `removal` once nothing holds the file, which may be never.
  void when_free(const std::string& path, std::function<void()> removal);

 private:
  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<HeldFile>> held_;
};

/// Hands each announced file to the stores that take it. It belongs to the loop's thread.
class Stores {
 public:
  Stores(EventBus& bus, HeldFiles& files) : bus_(bus), files_(files) {}

  /// Takes a store that has started. Add all of them before any callback subscribes.
  void add(std::shared_ptr<registry::Instance> store);
  /// Starts their threads, once the whole run has started.
  void launch();
  /// Waits until all is stored, or `timeout` has passed.
  void close(std::chrono::duration<double> timeout);
  /// A line for each store: what it did not store, or "".
  std::vector<std::string> reports() const;

 private:
  void offer(const Args& artifact);

  EventBus& bus_;
  HeldFiles& files_;
  std::vector<std::shared_ptr<StoreWorker>> workers_;
  bool has_warned_ = false;
};

}  // namespace looptap::runtime
