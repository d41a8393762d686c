// What a plugin can ask of the run that it is part of.
#pragma once

#include <initializer_list>
#include <looptap/event.hpp>
#include <stdexcept>
#include <string>
#include <vector>

namespace looptap {

using RunInfo = looptap_run_info;

/// Cheap to copy, and usable on any thread. abi.h has each function's contract.
class Host {
 public:
  /// Times its own lifetime.
  class [[nodiscard]] Span {
   public:
    Span(const Span&) = delete;
    Span& operator=(const Span&) = delete;
    ~Span() { host_->end_span(host_, span_); }

   private:
    friend class Host;
    Span(const looptap_host* host, void* span) : host_(host), span_(span) {}
    const looptap_host* host_;
    void* span_;
  };

  explicit Host(const looptap_host* host) : host_(host) {
    if (host == nullptr) throw std::logic_error("host() is not available in a constructor");
  }

  const RunInfo& run() const {
    if (host_->run == nullptr) throw std::logic_error("there is no run before start()");
    return *host_->run;
  }

  void debug(const std::string& message) const { log(LOOPTAP_LOG_DEBUG, message); }
  void info(const std::string& message) const { log(LOOPTAP_LOG_INFO, message); }
  /// Like info(), but a run that prints a report keeps it to its log file.
  void detail(const std::string& message) const { log(LOOPTAP_LOG_DETAIL, message); }
  void warning(const std::string& message) const { log(LOOPTAP_LOG_WARNING, message); }
  void error(const std::string& message) const { log(LOOPTAP_LOG_ERROR, message); }
  void critical(const std::string& message) const { log(LOOPTAP_LOG_CRITICAL, message); }
  void set_level(LogLevel level) const {
    host_->set_log_level(host_, static_cast<std::uint32_t>(level));
  }

  void emit(const std::string& event, std::initializer_list<Arg> args = {}) const {
    const std::vector<looptap_arg> raw(args.begin(), args.end());
    host_->emit(host_, event.c_str(), raw.data(), raw.size());
  }
  void log_metric(const std::string& name, double value) const {
    host_->log_metric(host_, name.c_str(), value);
  }
  /// Adds a fact for rules to TOPIC.jsonl in the run folder, with the step, the time and the rank.
  void record(const std::string& topic, std::initializer_list<Arg> values) const {
    const std::vector<looptap_arg> raw(values.begin(), values.end());
    if (const char* failure = host_->record(host_, topic.c_str(), raw.data(), raw.size()))
      throw std::invalid_argument(failure);
  }
  /// Makes the program's `run.should_stop()` true.
  void request_stop(const std::string& reason) const { host_->request_stop(host_, reason.c_str()); }

  /// Makes the step of this number full; or the next, if that one has begun.
  void request_full_step(std::int64_t batch = 0) const { host_->request_full_step(host_, batch); }

  bool is_recording() const { return host_->is_recording(host_) != 0; }
  Span span(const std::string& name, const char* category = "") const {
    return {host_, host_->begin_span(host_, name.c_str(), category)};
  }
  void instant(const std::string& name, const char* category = "") const {
    host_->instant(host_, name.c_str(), category);
  }
  void counter(const std::string& name, std::initializer_list<Arg> series,
               const char* category = "") const {
    const std::vector<looptap_arg> raw(series.begin(), series.end());
    host_->counter(host_, name.c_str(), category, raw.data(), raw.size());
  }

  void announce_file(const std::string& path, const std::string& artifact_name,
                     bool overwrite = false) const {
    host_->announce_file(host_, path.c_str(), artifact_name.c_str(), overwrite ? 1 : 0);
  }
  void remove_file(const std::string& path) const { host_->remove_file(host_, path.c_str()); }

  /// The function table of an extension of abi.h. Throws if this process lacks it.
  template <class Table>
  const Table& extension(const char* id) const {
    const void* table = host_->extension(host_, id);
    if (table == nullptr) throw std::runtime_error(std::string("the host lacks ") + id);
    return *static_cast<const Table*>(table);
  }

  /// The C table, for what this class does not wrap.
  const looptap_host* abi() const { return host_; }

 private:
  void log(std::uint32_t level, const std::string& message) const {
    host_->log(host_, level, message.c_str());
  }

  const looptap_host* host_;
};

}  // namespace looptap
