// Finds plugins by kind and name.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/installation.hpp"
#include "config/diagnostics.hpp"
#include "registry/plugin.hpp"

namespace looptap::registry {

class Catalog {
 public:
  /// Looks in `plugin_paths`, then LOOPTAP_PLUGIN_PATH, then among the built-ins. Loads nothing.
  explicit Catalog(const std::vector<std::filesystem::path>& plugin_paths);

  /// Loads only the files of this name. Reports at `origin` why it returns null.
  const Plugin* find(Kind kind, const std::string& name, const config::Origin& origin,
                     config::Diagnostics& diagnostics) const;

  /// The names that the files have, without loading any.
  std::vector<std::string> names() const;

  /// Loads every file, and lists by kind and name. One that fails gives a warning. If any has
  /// the name `only`, it loads no others.
  std::vector<const Plugin*> all(config::Diagnostics& diagnostics,
                                 const std::string& only = "") const;

 private:
  struct File {
    std::filesystem::path path;
    bool built_in;
  };
  std::vector<const File*> files_named(const std::string& name) const;
  std::string explain_missing(Kind kind, const std::string& name) const;

  std::vector<std::filesystem::path> folders_;
  std::vector<File> files_;
};

}  // namespace looptap::registry
