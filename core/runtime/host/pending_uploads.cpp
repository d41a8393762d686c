#include "runtime/host/pending_uploads.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <looptap/plugin/files/names.hpp>
#include <looptap/plugin/json.hpp>

#include "runtime/host/held_files.hpp"
#include "support/files/numbered_files.hpp"
#include "support/text/shallow_json.hpp"

namespace looptap::runtime {
namespace {

constexpr int uploads_format_version = 1;

std::string_view plugin_of(std::string_view store_id) {
  return store_id.substr(0, store_id.find('-'));
}

}  // namespace

bool PendingUploads::Store::takes(std::string_view artifact_name) const {
  const std::string_view scheme = detail::scheme_of(artifact_name);
  return scheme.empty() ? takes_plain_names : std::ranges::count(schemes, scheme) > 0;
}

std::filesystem::path PendingUploads::file_of(std::int64_t rank) const {
  return std::filesystem::path(run_.folder) / "control" / fmt::format("uploads.rank{}.jsonl", rank);
}

std::vector<PendingUploads::Entry> PendingUploads::open(std::vector<Store> stores) {
  const std::scoped_lock lock(mutex_);
  stores_ = std::move(stores);
  auto earlier = numbered_files(file_of(0).parent_path(), "uploads.rank", ".jsonl");
  // An earlier attempt may have had more ranks, whose records are shared out among these.
  std::erase_if(earlier,
                [&](const auto& each) { return each.first % run_.world_size != run_.rank; });
  if (earlier.empty() && stores_.empty()) return {};
  try {
    for (const auto& [rank, file] : earlier) {
      if (run_.if_exists != LOOPTAP_IF_EXISTS_OVERWRITE) read(file);
    }
  } catch (const std::exception& error) {
    warn_once(error);
    return {};  // and the files stay as they are
  }
  if (rewrite()) {
    earlier.erase(run_.rank);
    std::error_code ignored;
    for (const auto& [rank, file] : earlier) std::filesystem::remove(file, ignored);
  }
  return entries();
}

void PendingUploads::read(const std::filesystem::path& file) {
  std::ifstream stream(file, std::ios::binary);
  if (!stream) throw std::runtime_error("cannot read " + file.string());
  std::vector<std::string> earlier_ids;
  int format = uploads_format_version;
  for (std::string text; format <= uploads_format_version && std::getline(stream, text);) {
    try {
      const nlohmann::json line = parse_shallow_json(text);
      if (line.contains("format")) {
        format = line.at("format");
        earlier_ids = line.at("stores");
        continue;
      }
      const std::filesystem::path path =
          std::filesystem::path(run_.folder) / line.at("path").get<std::string>();
      Entry entry{line.at("store"), normal_path(path), line.at("name"), line.at("overwrite")};
      entry.store = successor_of(entry, earlier_ids);
      if (line.value("done", false)) {
        pending_.erase({entry.store, entry.path, entry.name});
      } else {
        insert(entry);
      }
    } catch (const std::exception&) {
      continue;  // a kill may have cut the line short
    }
  }
  if (format > uploads_format_version)
    throw std::runtime_error("a newer looptap wrote " + file.string());
}

/// A store whose options have changed, as when a wrong bucket was corrected, has another id. It is
/// known by being the only new store of the same plugin.
std::string PendingUploads::successor_of(const Entry& entry,
                                         const std::vector<std::string>& earlier_ids) const {
  const auto is_candidate = [&](const Store& store) {
    return plugin_of(store.id) == plugin_of(entry.store) && store.takes(entry.name) &&
           std::ranges::count(earlier_ids, store.id) == 0;
  };
  if (std::ranges::count(stores_, entry.store, &Store::id) > 0 ||
      std::ranges::count_if(stores_, is_candidate) != 1) {
    return entry.store;
  }
  return std::ranges::find_if(stores_, is_candidate)->id;
}

bool PendingUploads::insert(const Entry& entry) {
  return pending_
      .try_emplace({entry.store, entry.path, entry.name}, Details{next_order_++, entry.overwrite})
      .second;
}

std::vector<PendingUploads::Entry> PendingUploads::entries() const {
  std::map<std::uint64_t, Entry> by_order;
  for (const auto& [key, details] : pending_) {
    const auto& [store, path, name] = key;
    by_order.emplace(details.order, Entry{store, path, name, details.overwrite});
  }
  std::vector<Entry> all;
  all.reserve(by_order.size());
  for (auto& [order, entry] : by_order) all.push_back(std::move(entry));
  return all;
}

void PendingUploads::add_for_all(const std::string& path, const std::string& name, bool overwrite) {
  const std::scoped_lock lock(mutex_);
  for (const Store& store : stores_) {
    const Entry entry{store.id, normal_path(path), name, overwrite};
    if (store.takes(name) && insert(entry)) append(entry, false);
  }
}

void PendingUploads::add(const Entry& entry) {
  const std::scoped_lock lock(mutex_);
  if (insert(entry)) append(entry, false);
}

void PendingUploads::remove(const Entry& entry) {
  const std::scoped_lock lock(mutex_);
  if (pending_.erase({entry.store, entry.path, entry.name}) > 0) append(entry, true);
  // Only while that is quick, since the loop may be waiting for the lock.
  if (file_ && lines_ > 10'000 && pending_.size() < 100) rewrite();
}

void PendingUploads::close() {
  const std::scoped_lock lock(mutex_);
  if (!file_) return;
  std::error_code ignored;
  if (pending_.empty()) {
    std::filesystem::remove(file_->path(), ignored);
  } else {
    rewrite();  // which also makes up for lines that a full disk lost
  }
  file_.reset();
}

std::string PendingUploads::line_for(const Entry& entry, bool is_done) const {
  // Relative inside the run folder, which may have moved by the next attempt.
  const std::string folder = normal_path(std::string(run_.folder) + "/");
  std::string line = "{\"store\":";
  append_json_string(line, entry.store);
  line += ",\"path\":";
  append_json_string(line, entry.path.substr(entry.path.starts_with(folder) ? folder.size() : 0));
  line += ",\"name\":";
  append_json_string(line, entry.name);
  return line +
         fmt::format(",\"overwrite\":{}{}}}\n", entry.overwrite, is_done ? ",\"done\":true" : "");
}

void PendingUploads::append(const Entry& entry, bool is_done) {
  try {
    if (file_) file_->append(line_for(entry, is_done));
    ++lines_;
  } catch (const std::system_error& error) {
    warn_once(error);
  }
}

bool PendingUploads::rewrite() {
  nlohmann::json header{{"format", uploads_format_version}, {"stores", nlohmann::json::array()}};
  for (const Store& store : stores_) header["stores"].push_back(store.id);
  std::string text = header.dump() + "\n";
  for (const Entry& entry : entries()) text += line_for(entry, false);
  lines_ = pending_.size();
  file_.emplace(file_of(run_.rank), AppendFile::Content::lines);
  try {
    write_atomically(file_->path(), text);
    return true;
  } catch (const std::system_error& error) {
    warn_once(error);
    return false;
  }
}

void PendingUploads::warn_once(const std::exception& error) {
  if (std::exchange(has_warned_, true)) return;
  log_.write(LOOPTAP_LOG_WARNING,
             fmt::format("the record of pending uploads is incomplete: {}", error.what()));
}

}  // namespace looptap::runtime
