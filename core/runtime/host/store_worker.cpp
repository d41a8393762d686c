#include "runtime/host/store_worker.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <looptap/plugin/files/names.hpp>
#include <looptap/plugin/threads.hpp>
#include <random>

namespace looptap::runtime {
namespace {

/// Doubles from 1 to 32 seconds. Up to one more is random, so that ranks do not all retry at once.
std::chrono::duration<double> retry_pause(int failures) {
  std::random_device source;
  return std::chrono::duration<double>((1 << std::min(failures, 5)) +
                                       std::uniform_real_distribution()(source));
}

}  // namespace

bool StoreWorker::takes(std::string_view artifact_name) const {
  const std::string_view scheme = scheme_of(artifact_name);
  if (scheme.empty()) return !instance_->entry().is_implied;
  return std::ranges::count(instance_->entry().plugin->schemes, scheme) > 0;
}

void StoreWorker::start() {
  thread_.start(shared_from_this(), [this] { run(); });
}

void StoreWorker::add(Upload upload) {
  const std::scoped_lock lock(mutex_);
  // A file that is published again, such as a merged trace, needs to go only once.
  const auto is_same = [&](const Upload& other) {
    return other.name == upload.name && other.file == upload.file;
  };
  if (waiting_.size() > 1 && std::any_of(waiting_.begin() + 1, waiting_.end(), is_same)) return;
  waiting_.push_back(std::move(upload));
  changed_.notify_all();
}

bool StoreWorker::attempt(const Upload& upload) {
  const looptap_artifact artifact{sizeof(looptap_artifact), upload.overwrite ? 1U : 0U,
                                  upload.file->path.c_str(), upload.name.c_str()};
  int is_final = 1;
  std::optional<registry::Failure> failure =
      registry::Failure{"", artifact_name_problem(upload.name)};
  if (std::error_code ignored; !std::filesystem::is_regular_file(artifact.path, ignored))
    failure->message = "the file is gone";
  if (failure->message.empty()) {
    is_final = 0;
    failure = instance_->call(instance_->functions().put, &artifact, &is_final);
  }
  if (!failure) return true;

  const std::string message =
      fmt::format("{} cannot store {} as '{}': {}", instance_->entry().title(), artifact.path,
                  artifact.name, failure->message);
  const std::scoped_lock lock(mutex_);
  if (is_final != 0) {
    upload.file->is_unsaved = true;
    refused_.push_back(upload.file);
    if (refused_.size() == 1) instance_->log->write(LOOPTAP_LOG_ERROR, message);
  } else if (last_failure_.empty()) {
    instance_->log->write(LOOPTAP_LOG_WARNING, message + "; it will try again");
  }
  last_failure_ = failure->message;
  return is_final != 0;
}

void StoreWorker::run() {
  become_background_thread(instance_->entry().label);
  std::unique_lock lock(mutex_);
  for (int failures = 0; changed_.wait(lock, [&] { return !waiting_.empty() || is_finished_; }),
           !waiting_.empty() && !is_abandoned_;) {
    const Upload upload = waiting_.front();
    lock.unlock();
    const bool is_settled = attempt(upload);
    lock.lock();
    waiting_.pop_front();
    if (is_settled) {
      failures = 0;
      if (refused_.empty() && waiting_.empty()) last_failure_.clear();
      continue;
    }
    waiting_.push_back(upload);  // so that one file's trouble holds up no other
    const bool was_finished = is_finished_;
    changed_.wait_for(lock, retry_pause(was_finished ? 0 : failures++),
                      [&] { return is_finished_ != was_finished || is_abandoned_; });
  }
  if (is_abandoned_) return;
  lock.unlock();
  if (const auto failure = instance_->call(instance_->functions().close)) {
    instance_->log->write(LOOPTAP_LOG_ERROR,
                          instance_->entry().title() + " failed to close: " + failure->message);
  }
}

void StoreWorker::finish() {
  const std::scoped_lock lock(mutex_);
  is_finished_ = true;
  changed_.notify_all();
}

void StoreWorker::join(std::chrono::steady_clock::time_point deadline) {
  if (thread_.join(deadline)) return;
  const std::scoped_lock lock(mutex_);
  is_abandoned_ = true;
  changed_.notify_all();
}

std::string StoreWorker::report() const {
  const std::scoped_lock lock(mutex_);
  const std::size_t count = waiting_.size() + refused_.size();
  if (count == 0) return "";
  return fmt::format("{} did not store {} file{}, which stay on this machine, such as {}: {}",
                     instance_->entry().title(), count, count == 1 ? "" : "s",
                     (refused_.empty() ? waiting_.front().file : refused_.front())->path,
                     last_failure_.empty() ? "close_timeout_seconds ran out" : last_failure_);
}

}  // namespace looptap::runtime
