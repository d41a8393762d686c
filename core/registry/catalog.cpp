#include "registry/catalog.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <looptap/plugin/files/home_folder.hpp>
#include <sstream>
#include <tuple>

#include "config/document.hpp"
#include "registry/python/descriptors.hpp"
#include "support/text/text.hpp"

namespace looptap::registry {
namespace {

namespace fs = std::filesystem;

std::string load_error(const fs::path& file, const std::exception& error) {
  return fmt::format("cannot load {}: {}", file.string(), error.what());
}

}  // namespace

Catalog::Catalog(const std::vector<fs::path>& plugin_paths) : folders_(plugin_paths) {
  std::istringstream from_environment(config::environment("LOOPTAP_PLUGIN_PATH"));
  for (std::string folder; std::getline(from_environment, folder, ':');) {
    if (!folder.empty()) folders_.push_back(fs::absolute(expand_home(folder)));
  }
  folders_.push_back(base::library_folder() / "looptap" / "plugins");

  for (const fs::path& folder : folders_) {
    std::error_code ignored;
    const bool built_in = fs::equivalent(folder, folders_.back(), ignored);
    for (const auto& entry : fs::directory_iterator(folder, ignored)) {
      const bool seen = std::ranges::any_of(files_, [&](const File& file) {
        return plugin_name_of(file.path) == plugin_name_of(entry) &&
               fs::equivalent(file.path, entry, ignored);
      });
      if (seen || plugin_name_of(entry).empty()) continue;
      if (entry.path().extension() != ".py" || python::is_plugin(entry))
        files_.push_back({entry, built_in});
    }
  }
}

std::vector<const Catalog::File*> Catalog::files_named(const std::string& name) const {
  std::vector<const File*> named;
  for (const File& file : files_) {
    if (plugin_name_of(file.path) == name || file.path.stem() == name) named.push_back(&file);
  }
  return named;
}

const Plugin* Catalog::find(Kind kind, const std::string& name, const config::Origin& origin,
                            config::Diagnostics& diagnostics) const {
  const Plugin* found = nullptr;
  const Plugin* other_kind = nullptr;
  for (const File* file : files_named(name)) {
    const Plugin* plugin = nullptr;
    try {
      plugin = &load_plugin(file->path);
    } catch (const std::exception& error) {
      diagnostics.error(origin, load_error(file->path, error));
      return nullptr;
    }
    if (plugin->kind != kind) {
      other_kind = plugin;
    } else if (found == nullptr) {
      found = plugin;
    } else if (file->built_in) {
      // Only a warning, so that a later built-in cannot break a user whose plugin has its name.
      diagnostics.warning(origin, fmt::format("{} is used in place of the built-in {} '{}'",
                                              found->file.string(), kind_words(kind), name));
    } else {
      diagnostics.error(origin, fmt::format("two plugins are named '{}': {} and {}; remove one",
                                            name, found->file.string(), file->path.string()));
      return nullptr;
    }
  }
  if (found == nullptr && other_kind != nullptr) {
    diagnostics.error(origin, fmt::format("'{}' is a {}, and a {} belongs here", name,
                                          kind_words(other_kind->kind), kind_words(kind)));
  } else if (found == nullptr) {
    diagnostics.error(origin, explain_missing(kind, name));
  }
  return found;
}

std::vector<std::string> Catalog::names() const {
  std::vector<std::string> all;
  all.reserve(files_.size());
  for (const File& file : files_) all.push_back(plugin_name_of(file.path));
  return all;
}

std::string Catalog::explain_missing(Kind kind, const std::string& name) const {
  const std::string stem = name.substr(0, name.find('.'));
  if (stem != name && !files_named(stem).empty())
    return fmt::format("a plugin goes by its file's name alone; write '{}' for '{}'", stem, name);
  for (const fs::path& folder : folders_) {
    if (std::error_code ignored; fs::exists(folder / (name + ".py"), ignored)) {
      return fmt::format("{}.py is no plugin, since it does not import looptap_plugin",
                         (folder / name).string());
    }
  }
  const std::optional<std::string> close = nearest(name, names());
  std::string message = fmt::format(
      "there is no {0} named '{1}'; {2} Looked for {3}.so and {3}.py in:", kind_words(kind), name,
      close ? fmt::format("did you mean '{}'?", *close)
            : "`looptap plugins` lists them, and 'plugin_paths' adds folders.",
      name);
  for (const fs::path& folder : folders_) {
    std::error_code ignored;
    message += fmt::format(" {}{}{}", folder.string(),
                           fs::is_directory(folder, ignored) ? "" : " (no such folder)",
                           &folder == &folders_.back() ? "" : ",");
  }
  return message;
}

std::vector<const Plugin*> Catalog::all(config::Diagnostics& diagnostics,
                                        const std::string& only) const {
  const auto origin = config::Origin::named("skipping a plugin");
  const auto key = [](const Plugin* plugin) { return std::tie(plugin->kind, plugin->name); };
  std::vector<const Plugin*> plugins;
  const bool is_known = !files_named(only).empty();
  for (const File& file : files_) {
    if (is_known && plugin_name_of(file.path) != only && file.path.stem() != only) continue;
    try {
      const Plugin* plugin = &load_plugin(file.path);
      const auto first = std::ranges::find(plugins, key(plugin), key);
      if (first == plugins.end()) {
        plugins.push_back(plugin);
      } else {
        diagnostics.warning(origin, fmt::format("{} has the same name as {}", file.path.string(),
                                                (*first)->file.string()));
      }
    } catch (const std::exception& error) {
      diagnostics.warning(origin, load_error(file.path, error));
    }
  }
  std::ranges::sort(plugins, {}, key);
  return plugins;
}

}  // namespace looptap::registry
