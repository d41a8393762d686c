#include "runtime/host/stores.hpp"

#include <fmt/format.h>

#include <looptap/plugin/files/names.hpp>

namespace looptap::runtime {

void Stores::add(std::shared_ptr<registry::Instance> store) {
  workers_.push_back(std::make_shared<StoreWorker>(std::move(store), pending_));
  if (workers_.size() > 1) return;
  bus_.subscribe(bus_.add_listener({.name = "stores"}), "artifact",
                 [this](const looptap_event& event) { offer(Event(event).args()); });
}

void Stores::launch() {
  queue_earlier_uploads();
  for (const auto& worker : workers_) worker->start();
}

void Stores::queue_earlier_uploads() {
  std::vector<PendingUploads::Store> stores;
  stores.reserve(workers_.size());
  for (const auto& worker : workers_) stores.push_back(worker->store());
  std::size_t queued = 0;
  for (const PendingUploads::Entry& entry : pending_.open(stores)) {
    const std::shared_ptr<HeldFile> file = files_.hold(entry.path);
    const auto store = std::ranges::find(stores, entry.store, &PendingUploads::Store::id);
    if (store != stores.end()) {
      workers_[store - stores.begin()]->add({file, entry.name, entry.overwrite});
      ++queued;
    } else if (std::error_code ignored; std::filesystem::exists(entry.path, ignored)) {
      file->must_stay = true;
      without_store_.push_back(file);
    } else {
      pending_.remove(entry);
    }
  }
  const auto files = [](std::size_t n) { return fmt::format("{} file{}", n, n == 1 ? "" : "s"); };
  if (queued > 0)
    bus_.log().write(LOOPTAP_LOG_INFO,
                     "storing " + files(queued) + " that an earlier attempt left");
  if (without_store_.empty()) return;
  bus_.log().write(LOOPTAP_LOG_WARNING,
                   fmt::format("keeping {} that an earlier attempt left for a store that this one "
                               "lacks, such as {}",
                               files(without_store_.size()), without_store_.front()->path));
}

void Stores::offer(const Args& artifact) {
  const std::string name(artifact.text("artifact_name").value_or(""));
  const std::shared_ptr<HeldFile> file =
      files_.hold(std::string(artifact.text("path").value_or("")));
  bool is_taken = false;
  for (const auto& worker : workers_) {
    if (!worker->store().takes(name)) continue;
    worker->add({file, name, artifact.number("overwrite").value_or(0) != 0});
    is_taken = true;
  }
  if (!is_taken && !detail::scheme_of(name).empty() && !std::exchange(has_warned_, true)) {
    bus_.log().write(LOOPTAP_LOG_WARNING,
                     "no store takes '" + name + "'; list one under 'stores:'");
  }
}

void Stores::close(std::chrono::duration<double> timeout) {
  const auto until = base::deadline_after(timeout);
  for (const auto& worker : workers_) worker->finish();
  for (const auto& worker : workers_) worker->join(until);
  pending_.close();
}

std::vector<std::string> Stores::reports() const {
  std::vector<std::string> lines;
  lines.reserve(workers_.size());
  for (const auto& worker : workers_) lines.push_back(worker->report());
  return lines;
}

}  // namespace looptap::runtime
