// Hands the files that are announced on the bus to the stores, and keeps retention off them.
#pragma once

#include "runtime/loop/event_bus.hpp"

namespace looptap::runtime {

class StoreWorker;
struct HeldFile;

class Stores {
 public:
  /// Before any other callback subscribes. The workers must last until the bus is muted.
  void connect(EventBus& bus, const std::vector<std::shared_ptr<StoreWorker>>& workers);
  /// Calls `removal` once no store needs the file, which may be never. Any thread.
  void when_free(const std::string& path, std::function<void()> removal);

 private:
  void offer(const Args& artifact, registry::Log& log);

  std::vector<StoreWorker*> workers_;
  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<HeldFile>> held_;
  bool has_warned_ = false;
};

}  // namespace looptap::runtime
