// The classes that plugins derive from. Any method may throw; the host reports what it says.
#pragma once

#include <cerrno>
#include <cmath>
#include <functional>
#include <list>
#include <looptap/plugin/host.hpp>
#include <looptap/plugin/records.hpp>
#include <looptap/plugin/tensors.hpp>
#include <stdexcept>
#include <string>
#include <system_error>
#include <utility>

namespace looptap {

/// Throw it from check() or start() for an error that points at the option's line in the config.
class OptionError : public std::runtime_error {
 public:
  OptionError(const char* option, const std::string& message)
      : std::runtime_error(message), option_(option) {}
  const char* option() const { return option_.what(); }

 private:
  std::runtime_error option_;  // a string that copies without throwing
};

/// Whether a write failed for lack of space. Such an error does not switch a plugin off: a trace
/// handler loses the rest of that window, and is called again for the next.
inline bool is_disk_full(const std::exception& error) {
  const auto* system = dynamic_cast<const std::system_error*>(&error);
  return system != nullptr &&
         (system->code() == std::errc::no_space_on_device ||
          system->code() == std::error_condition(EDQUOT, std::generic_category()));
}

namespace detail {

template <class P>
class Exported;

template <class Body>
int call_guarded(const looptap_host* host, const Body& body) noexcept {
  try {
    body();
    return 0;
  } catch (const OptionError& error) {
    host->set_error(host, error.option(), error.what());
  } catch (const std::exception& error) {
    host->set_error(host, nullptr, error.what());
    if (is_disk_full(error)) return LOOPTAP_DISK_FULL;
  } catch (...) {
    host->set_error(host, nullptr, "it threw something that is no std::exception");
  }
  return 1;
}

class Plugin {
 public:
  Plugin() = default;
  Plugin(const Plugin&) = delete;
  Plugin& operator=(const Plugin&) = delete;
  virtual ~Plugin() = default;

  /// Called once the options are set: throw if they do not fit together. It must have no other
  /// effect, since `looptap validate` calls it too.
  virtual void check() {}
  /// Called once, before training. If it throws, the run does not start.
  virtual void start() {}
  /// Called once, at the end of the run.
  virtual void close() {}

 protected:
  Host host() const { return Host(host_); }

 private:
  template <class P>
  friend class Exported;
  const looptap_host* host_ = nullptr;
  const void* spec_ = nullptr;  // the Spec of the derived class
};

class RecordConsumer {
 public:
  virtual void on_window_open(const Window& /*window*/) {}
  virtual void on_records(const Records& records) = 0;
  virtual void on_window_close(const Window& /*window*/) {}

 protected:
  ~RecordConsumer() = default;
};

}  // namespace detail

/// Chooses the steps to record. Runs on the loop's thread, once a step: keep it quick.
class Schedule : public detail::Plugin {
 public:
  virtual Action action(const Position& position) = 0;

  struct Horizon {
    std::int64_t batch = INT64_MAX;
    double total_wct = HUGE_VAL;
  };
  /// Called after a step that it has skipped. Light steps of the same epoch that begin before both
  /// limits do not ask it again, which saves each of them a few tenths of a microsecond.
  virtual Horizon skips_until(const Position& position) { return {position.batch + 1}; }
};

/// Consumes records on a background thread of its own, one call at a time.
class TraceHandler : public detail::Plugin, public detail::RecordConsumer {};

using Artifact = looptap_artifact;

/// Throw it from Store::put if retrying would fail too.
class Refusal : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Takes the files that others announce, on a background thread of its own.
class Store : public detail::Plugin {
 public:
  /// Returns once the copy is safe. If it throws, it is called again after a pause.
  virtual void put(const Artifact& artifact) = 0;
};

/// Reacts to events, on the loop's thread.
class Callback : public detail::Plugin {
 protected:
  /// Call this in start(). "*" stands for every event.
  void on(const std::string& event, std::function<void(const Event&)> handler) {
    const looptap_host* abi = host().abi();
    subscriptions_.push_back({abi, std::move(handler)});
    if (abi->subscribe(abi, event.c_str(), &deliver, &subscriptions_.back()) != 0) {
      throw std::logic_error("on() works only inside start()");
    }
  }

  /// Call this in start(), to do without the events and tensors of light steps. Otherwise a
  /// callback that listens to steps makes each of them full. Returns false if the config overrides
  /// that, with a schedule or with `full_steps_only: false`.
  bool take_full_steps_only() const {
    return host().abi()->take_full_steps_only(host().abi()) != 0;
  }

  /// Null in a program without LibTorch, unless the plugin says `spec.needs(LOOPTAP_TENSORS)`.
  const looptap_tensors* tensors() const {
    const looptap_host* abi = host().abi();
    return static_cast<const looptap_tensors*>(abi->extension(abi, LOOPTAP_TENSORS));
  }

  /// Call this in start(). `moments` are LOOPTAP_ON_ bits, and `filter_option` names an option with
  /// module patterns. The handler runs on whichever thread computes.
  void on_tensors(std::uint32_t moments, std::function<void(const TensorEvent&)> handler,
                  const char* filter_option = nullptr) {
    const looptap_host* abi = host().abi();
    if (tensors() == nullptr) return;
    hooks_.push_back({abi, tensors(), std::move(handler)});
    if (tensors()->hook(abi, moments, filter_option, &deliver_tensors, &hooks_.back()) != 0) {
      throw std::logic_error("on_tensors() works only inside start(), with a list option");
    }
  }

  /// The LOOPTAP_CALL_ kinds that a handler of LOOPTAP_ON_CALL gets from now on.
  void choose_calls(std::uint32_t kinds) const {
    if (tensors() != nullptr) tensors()->choose_calls(host().abi(), kinds);
  }

  /// The parameters of all that the program watches. For event handlers, and valid until they
  /// return.
  Parameters parameters() const { return {tensors(), host().abi()}; }

 private:
  struct Subscription {
    const looptap_host* host;
    std::function<void(const Event&)> handler;
  };
  struct Hook {
    const looptap_host* host;
    const looptap_tensors* table;
    std::function<void(const TensorEvent&)> handler;
  };

  static int deliver_tensors(void* user, const looptap_tensor_event* event) {
    const auto& hook = *static_cast<Hook*>(user);
    return detail::call_guarded(hook.host, [&] { hook.handler(TensorEvent(*hook.table, *event)); });
  }

  static int deliver(void* user, const looptap_event* event) {
    const auto& subscription = *static_cast<Subscription*>(user);
    return detail::call_guarded(subscription.host, [&] { subscription.handler(Event(*event)); });
  }

  // Lists, since the host keeps pointers to their elements.
  std::list<Subscription> subscriptions_;
  std::list<Hook> hooks_;
};

/// A callback that adds records to the profiler's windows: see LOOPTAP_TRACE_SOURCE in abi.h.
/// Its events and its handler methods run on different threads.
class TraceSource : public Callback, public detail::RecordConsumer {
 public:
  void on_records(const Records& /*records*/) override {}

 protected:
  /// The time on the open window's clock. For event handlers.
  std::int64_t now_ns() const { return table().now_ns(host().abi()); }
  /// Adds records to the window that is closing. Call it in on_window_close.
  void add_records(const looptap_record* data, std::size_t count) const {
    const looptap_records records{sizeof(looptap_records), sizeof(looptap_record), data, count};
    table().add_records(host().abi(), &records);
  }

 private:
  const looptap_trace_source& table() const {
    return host().extension<looptap_trace_source>(LOOPTAP_TRACE_SOURCE);
  }
};

}  // namespace looptap
