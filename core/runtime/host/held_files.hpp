// The announced files that retention must not remove until the stores have them.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>

namespace looptap::runtime {

/// Retention cannot remove the file until the last pointer to this is gone.
struct HeldFile {
  std::string path;                    // absolute
  std::function<void()> removal{};     // set once retention has asked
  std::atomic<bool> must_stay{false};  // a store will not get it, so it is never removed
};

/// Any thread.
class HeldFiles {
 public:
  /// The file stays for as long as a copy of the result lives.
  std::shared_ptr<HeldFile> hold(const std::string& path);
  /// Calls `removal` once nothing holds the file, which may be never.
  void when_free(const std::string& path, std::function<void()> removal);

 private:
  struct Table {
    std::mutex mutex;
    std::map<std::string, std::weak_ptr<HeldFile>> files;
  };
  std::shared_ptr<Table> table_ = std::make_shared<Table>();  // a file may outlive this object
};

/// The one spelling under which a file is held and recorded.
std::string normal_path(const std::string& path);

}  // namespace looptap::runtime
