#include "runtime/host/held_files.hpp"

#include <filesystem>

namespace looptap::runtime {

std::string normal_path(const std::string& path) {
  // Not lexically_normal, since "link/.." need not lead back to where it began.
  std::filesystem::path normal;
  std::error_code is_empty;
  for (const std::filesystem::path& part : std::filesystem::absolute(path, is_empty)) {
    if (part != ".") normal /= part;
  }
  return normal;
}

std::shared_ptr<HeldFile> HeldFiles::hold(const std::string& path) {
  const auto release = [table = table_](HeldFile* last) {
    const std::unique_ptr<HeldFile> file(last);
    std::unique_lock lock(table->mutex);
    const auto entry = table->files.find(file->path);
    if (entry != table->files.end() && entry->second.expired()) table->files.erase(entry);
    lock.unlock();
    if (file->removal && !file->must_stay) file->removal();
  };
  const std::string key = normal_path(path);
  const std::scoped_lock lock(table_->mutex);
  std::weak_ptr<HeldFile>& entry = table_->files[key];
  std::shared_ptr<HeldFile> file = entry.lock();
  if (!file) entry = file = std::shared_ptr<HeldFile>(new HeldFile{key}, release);
  return file;
}

void HeldFiles::when_free(const std::string& path, std::function<void()> removal) {
  std::unique_lock lock(table_->mutex);
  const auto held = table_->files.find(normal_path(path));
  const std::shared_ptr<HeldFile> file =
      held != table_->files.end() ? held->second.lock() : nullptr;
  lock.unlock();
  if (file) {
    file->removal = std::move(removal);
  } else {
    removal();
  }
}

}  // namespace looptap::runtime
