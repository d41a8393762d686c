// The way to one Python plugin, whose other end is core/python/looptap_plugin/_host.py.
#pragma once

#include <functional>
#include <looptap/plugin/files/descriptor.hpp>
#include <nlohmann/json.hpp>
#include <string>

namespace looptap::registry::python {

/// The Python that runs plugins, and a script that the user names without one.
std::string chosen_interpreter();

/// For one thread at a time.
class Channel {
 public:
  /// Gives a topic's facts, as a JSON list.
  using Reader = std::function<std::string(const std::string& topic)>;

  /// Unless the plugin is `in_script`, it gets a process of its own.
  explicit Channel(bool in_script);
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel();

  /// Calls a method of _host.py's Instance, and returns its reply. Throws if the process is gone.
  nlohmann::json call(const char* method, nlohmann::json arguments, std::string_view block = {},
                      const Reader& read = nullptr);

 private:
  void send(const nlohmann::json& message, std::string_view block);
  std::string receive(std::size_t size);
  [[noreturn]] void fail() const;

  bool in_script_;
  pid_t owner_ = getpid();
  bool has_answered_ = false;
  detail::Descriptor socket_;
};

}  // namespace looptap::registry::python
