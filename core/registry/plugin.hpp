// Loading one plugin file.
#pragma once

#include <looptap/abi.h>

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "config/options.hpp"

namespace looptap::registry {

namespace python {
struct Declared;
}

enum class Kind : std::uint8_t {
  schedule = LOOPTAP_SCHEDULE,
  trace_handler = LOOPTAP_TRACE_HANDLER,
  callback = LOOPTAP_CALLBACK,
  store = LOOPTAP_STORE,
  check = LOOPTAP_CHECK,
  rule = LOOPTAP_RULE,
};

/// "trace handler"
std::string kind_words(Kind kind);
/// "trace_handler"
std::string kind_key(Kind kind);

/// A `looptap ctl` command that a plugin adds.
struct Command {
  std::string name;
  std::string help;
};

struct Plugin {
  std::filesystem::path file;
  Kind kind = Kind::callback;
  std::string name;
  std::string summary;
  std::vector<config::Option> options;
  std::vector<std::string> extensions;
  std::vector<std::string> schemes;
  std::vector<Command> commands;
  config::Node default_schedule;
  std::vector<Plugin> rules;  // of a check
  std::string group;          // of a rule
  looptap_descriptor descriptor{};
  const python::Declared* python = nullptr;  // if it is written in Python

  bool is_trace_source() const;
  /// Whether it can have a `schedule` of its own.
  bool takes_schedule() const {
    return (kind == Kind::trace_handler || kind == Kind::callback) && !is_trace_source();
  }
  bool writes_files() const { return (descriptor.flags & LOOPTAP_WRITES_FILES) != 0; }
  bool is_speed_up() const { return descriptor.exactness != 0; }
  bool is_guard() const { return (descriptor.flags & LOOPTAP_GUARD) != 0; }
};

/// "json" for json.so, libjson.so and json.py; "" for any other kind of file.
std::string plugin_name_of(const std::filesystem::path& file);

/// Loads a file once, or a Python file once for each change, and never unloads it. Throws
/// std::runtime_error with the reason and the fix.
const Plugin& load_plugin(const std::filesystem::path& file);

}  // namespace looptap::registry
