#pragma once

#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace looptap::runtime {

/// A thread that runs a plugin's code, and so may never come back.
class PluginThread {
 public:
  /// The thread keeps `owner` alive.
  void start(std::shared_ptr<void> owner, std::function<void()> body) {
    std::promise<void> done;
    done_ = done.get_future();
    owner_ = owner;
    thread_ = std::thread(
        [owner = std::move(owner), body = std::move(body), done = std::move(done)]() mutable {
          body();
          done.set_value();
        });
  }

  /// Any thread.
  bool is_done() const {
    return done_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  }

  /// False if it had to walk away from the thread.
  bool join(std::chrono::steady_clock::time_point deadline) {
    if (!thread_.joinable()) return true;
    if (done_.wait_until(deadline) == std::future_status::ready) {
      thread_.join();
      return true;
    }
    // The owner's destructor must not run while the process exits, should the thread come back.
    static auto* const kept = new std::vector<std::shared_ptr<void>>;
    static std::mutex mutex;
    const std::scoped_lock lock(mutex);
    kept->push_back(owner_.lock());
    thread_.detach();
    return false;
  }

 private:
  std::thread thread_;
  std::shared_future<void> done_;
  std::weak_ptr<void> owner_;
};

}  // namespace looptap::runtime
