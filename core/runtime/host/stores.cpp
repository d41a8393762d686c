#include "runtime/host/stores.hpp"

#include "formats/artifact_name.hpp"
#include "runtime/host/store_worker.hpp"

namespace looptap::runtime {

void Stores::connect(EventBus& bus, const std::vector<std::shared_ptr<StoreWorker>>& workers) {
  if (workers.empty()) return;
  for (const auto& worker : workers) workers_.push_back(worker.get());
  bus.subscribe(
      bus.add_listener({.name = "stores"}), "artifact",
      [this, &bus](const looptap_event& event) { offer(Event(event).args(), bus.log()); });
}

void Stores::offer(const Args& artifact, registry::Log& log) {
  const std::string path(artifact.text("path").value_or(""));
  const std::string name(artifact.text("artifact_name").value_or(""));
  const std::scoped_lock lock(mutex_);
  std::erase_if(held_, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<HeldFile> file = held_[path].lock();
  if (!file) held_[path] = file = std::make_shared<HeldFile>(std::filesystem::absolute(path));
  bool is_taken = false;
  for (StoreWorker* worker : workers_) {
    if (!worker->takes(name)) continue;
    worker->add({file, name, artifact.number("overwrite").value_or(0) != 0});
    is_taken = true;
  }
  if (!is_taken && !formats::scheme_of(name).empty() && !std::exchange(has_warned_, true)) {
    log.write(LOOPTAP_LOG_WARNING, "no store takes '" + name + "'; list one under 'stores:'");
  }
}

void Stores::when_free(const std::string& path, std::function<void()> removal) {
  std::unique_lock lock(mutex_);
  const auto held = held_.find(path);
  const std::shared_ptr<HeldFile> file = held != held_.end() ? held->second.lock() : nullptr;
  lock.unlock();
  if (file) {
    file->removal = std::move(removal);
  } else {
    removal();
  }
}

}  // namespace looptap::runtime
