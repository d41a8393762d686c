// One instance of a plugin, with the host table that it calls back through.
#pragma once

#include <list>
#include <map>
#include <memory>
#include <optional>

#include "base/log.hpp"
#include "config/diagnostics.hpp"
#include "registry/plan.hpp"

namespace looptap::registry {

class Instance;

/// What the `looptap_host*` of a plugin really points to.
struct HostTable : looptap_host {
  Instance* instance = nullptr;
  std::shared_ptr<void> context;  // what the run's host functions need; the run sets it
};

struct Failure {
  std::string option;  // may be empty
  std::string message;
  bool is_disk_full = false;
};

class Instance {
 public:
  /// Returns null after reporting an error. Until a run fills in the host table, its run functions
  /// do nothing.
  static std::shared_ptr<Instance> create(const Entry& entry, config::Diagnostics& diagnostics);

  explicit Instance(Entry entry);
  Instance(const Instance&) = delete;
  Instance& operator=(const Instance&) = delete;
  ~Instance();

  const Entry& entry() const { return entry_; }
  const looptap_descriptor& functions() const { return entry_.plugin->descriptor; }
  HostTable& host() { return host_; }
  /// Replaced by the run's log when it joins a run.
  std::shared_ptr<base::Log> log = std::make_shared<base::Log>();

  /// Calls a function of the descriptor, which may be null, on this instance.
  template <class... Params, class... Args>
  std::optional<Failure> call(int (*function)(void*, Params...), Args... args) {
    return function != nullptr ? call_plugin(function, state_, args...) : std::nullopt;
  }

  template <class Function, class... Args>
  static std::optional<Failure> call_plugin(Function function, Args... args) {
    try {
      const int status = function(args...);
      if (status == 0) return std::nullopt;
      Failure failure = take_failure();
      failure.is_disk_full = status == LOOPTAP_DISK_FULL;
      return failure;
    } catch (const std::exception& error) {  // the ABI forbids it, but it need not be fatal
      return Failure{"", error.what()};
    }
  }

  /// Reports a failure before training, at the line of the option that it names.
  void report(const Failure& failure, config::Diagnostics& diagnostics) const;

 private:
  static Failure take_failure();
  looptap_value to_abi(const config::Node& node, config::Type type);

  Entry entry_;
  HostTable host_{};
  std::map<std::string, looptap_value, std::less<>> options_;
  std::list<std::vector<looptap_value>> lists_;
  void* state_ = nullptr;
  bool created_ = false;
};

}  // namespace looptap::registry
