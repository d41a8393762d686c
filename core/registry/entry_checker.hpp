// Checks the parts of a config that name plugins. Each check rewrites its node in resolved form,
// and returns entries only for what is valid and switched on.
#pragma once

#include "registry/catalog.hpp"
#include "registry/plan.hpp"

namespace looptap::registry {

class EntryChecker {
 public:
  EntryChecker(Catalog catalog, Purpose purpose, config::Diagnostics& diagnostics)
      : catalog_(std::move(catalog)), purpose_(purpose), diagnostics_(diagnostics) {}

  bool checks_what_is_off() const { return purpose_ == Purpose::validate; }
  const Catalog& catalog() const { return catalog_; }

  std::optional<Entry> check_schedule(config::Node& schedule);
  std::vector<Entry> check_list(config::Node& list, Kind kind);
  /// The names of Composer's trace sources, and of the installed ones that these keys belong to.
  std::vector<std::string> find_sources(const std::vector<std::string>& profiler_keys) const;
  /// `body` is from config::take_source. Adds its resolved keys to `profiler`.
  std::optional<Entry> check_source(config::Node body, config::Node& profiler);

  /// A callback that the config does not name, with its defaults. Nothing, and no error, if it is
  /// missing or cannot run in this program.
  std::optional<Entry> imply_callback(const std::string& name, const config::Origin& origin) const;

  /// Reports that `what` cannot be used, if it is to run in a process without this extension.
  bool require(const std::string& extension, const config::Origin& origin, const std::string& what);

  /// Appends the keys of `profiler:` that a trace source takes.
  void list_source_keys(const std::string& name, std::vector<std::string>& keys) const;

 private:
  std::optional<Entry> check_entry(config::Node& body, Kind kind, const std::string& prefix = "");
  void check_against_host(const Entry& entry);
  const Plugin* find_quietly(Kind kind, const std::string& name) const;

  Catalog catalog_;
  Purpose purpose_;
  config::Diagnostics& diagnostics_;
};

}  // namespace looptap::registry
