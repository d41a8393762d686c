#include "runtime/windows/handler_worker.hpp"

#include <fmt/format.h>

#include <looptap/plugin/threads.hpp>

#include "formats/trace/record_view.hpp"

namespace looptap::runtime {
namespace {

constinit thread_local bool is_worker = false;
constinit thread_local const Recipients* window_being_closed = nullptr;

std::shared_ptr<HandlerQueue> make_queue(const registry::Entry& entry) {
  if (entry.plugin->is_trace_source()) {
    const bool takes_records = entry.plugin->descriptor.on_records != nullptr;
    return std::make_shared<HandlerQueue>(takes_records ? 64 << 20 : 0, false);
  }
  return std::make_shared<HandlerQueue>(as_int(entry.values, "queue_size"),
                                        entry.values.find("when_full")->text == "block");
}

}  // namespace

HandlerWorker::HandlerWorker(std::shared_ptr<registry::Instance> instance,
                             std::chrono::duration<double> patience)
    : instance_(std::move(instance)), queue_(make_queue(instance_->entry())), patience_(patience) {}

bool HandlerWorker::is_current_thread() { return is_worker; }
const Recipients* HandlerWorker::closing_window() { return window_being_closed; }

void HandlerWorker::start() {
  thread_.start(shared_from_this(), [this] { run(); });
}

void HandlerWorker::run() {
  is_worker = true;
  become_background_thread(instance_->entry().label);
  while (std::optional<Message> message = queue_->pop()) {
    std::visit([this](auto& content) { this->handle(content); }, *message);
    timespec used{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    cpu_seconds_ = static_cast<double>(used.tv_sec) + (static_cast<double>(used.tv_nsec) * 1e-9);
  }
  queue_->wait_until_finished();
  check(instance_->call(instance_->functions().close));
}

void HandlerWorker::handle(WindowOpen& open) {
  decoder_.begin_window(open);
  first_batch_ = open.window.first_batch;
  open.window.position = &open.position;
  check(instance_->call(instance_->functions().on_window_open, &open.window));
}

void HandlerWorker::handle(WindowClose& close) {
  for (const auto& store : queue_->await_additions(close.window, patience_)) {
    deliver(store->records());
  }
  if (queue_->is_off()) return;
  close.window.position = &close.position;
  window_being_closed = close.recipients.get();
  check(instance_->call(instance_->functions().on_window_close, &close.window));
  window_being_closed = nullptr;
}

void HandlerWorker::deliver(std::span<const looptap_record> records) {
  if (records.empty() || queue_->is_off()) return;
  const looptap_records view = formats::view_of(records);
  check(instance_->call(instance_->functions().on_records, &view));
}

void HandlerWorker::check(const std::optional<registry::Failure>& failure) {
  if (!failure || !failure_.empty()) return;
  failure_ = fmt::format("{} failed in or after the window from step {} and was switched off: {}",
                         instance_->entry().title(), first_batch_, failure->message);
  instance_->log->write(LOOPTAP_LOG_ERROR, failure_);
  queue_->switch_off();
}

void HandlerWorker::join(std::chrono::steady_clock::time_point deadline) {
  if (thread_.join(deadline)) return;
  abandoned_ = true;
  queue_->switch_off();
}

std::string HandlerWorker::report() const {
  const Losses lost = queue_->losses();
  const std::string title = instance_->entry().title();
  const std::string amount =
      fmt::format("{} records and {} whole windows", lost.records, lost.windows);
  if (abandoned_) {
    return fmt::format(
        "{} did not finish within close_timeout_seconds and was abandoned; it lost "
        "what it was working on, and {}",
        title, amount);
  }
  if (!failure_.empty()) {
    return fmt::format("{}; it lost {} that were waiting, and all after them", failure_, amount);
  }
  if (lost.records == 0 && lost.windows == 0) return "";
  return fmt::format(
      "{} fell behind and lost {}; record fewer steps, raise its queue_size, or set "
      "when_full: block",
      title, amount);
}

}  // namespace looptap::runtime
