#include "runtime/host/stores.hpp"

#include <looptap/plugin/files/names.hpp>

namespace looptap::runtime {

std::shared_ptr<HeldFile> HeldFiles::hold(const std::string& path) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(held_, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<HeldFile> file = held_[path].lock();
  if (!file) held_[path] = file = std::make_shared<HeldFile>(std::filesystem::absolute(path));
  return file;
}

void HeldFiles::when_free(const std::string& path, std::function<void()> removal) {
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

void Stores::add(std::shared_ptr<registry::Instance> store) {
  workers_.push_back(std::make_shared<StoreWorker>(std::move(store)));
  if (workers_.size() > 1) return;
  bus_.subscribe(bus_.add_listener({.name = "stores"}), "artifact",
                 [this](const looptap_event& event) { offer(Event(event).args()); });
}

void Stores::launch() {
  for (const auto& worker : workers_) worker->start();
}

void Stores::offer(const Args& artifact) {
  const std::string name(artifact.text("artifact_name").value_or(""));
  const std::shared_ptr<HeldFile> file =
      files_.hold(std::string(artifact.text("path").value_or("")));
  bool is_taken = false;
  for (const auto& worker : workers_) {
    if (!worker->takes(name)) continue;
    worker->add({file, name, artifact.number("overwrite").value_or(0) != 0});
    is_taken = true;
  }
  if (!is_taken && !scheme_of(name).empty() && !std::exchange(has_warned_, true)) {
    bus_.log().write(LOOPTAP_LOG_WARNING,
                     "no store takes '" + name + "'; list one under 'stores:'");
  }
}

void Stores::close(std::chrono::duration<double> timeout) {
  const auto until = base::deadline_after(timeout);
  for (const auto& worker : workers_) worker->finish();
  for (const auto& worker : workers_) worker->join(until);
}

std::vector<std::string> Stores::reports() const {
  std::vector<std::string> lines;
  lines.reserve(workers_.size());
  for (const auto& worker : workers_) lines.push_back(worker->report());
  return lines;
}

}  // namespace looptap::runtime
