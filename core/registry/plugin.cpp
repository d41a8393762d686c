#include "registry/plugin.hpp"

#include <elf.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <boost/dll/shared_library.hpp>
#include <cstring>
#include <fstream>
#include <map>
#include <mutex>

#include "registry/declaration.hpp"
#include "registry/extensions.hpp"
#include "registry/python/descriptors.hpp"

namespace looptap::registry {
namespace {

namespace fs = std::filesystem;

constexpr const char* entry_point = "looptap_plugin";

/// The dynamic loader dies with SIGBUS on a file that is still being copied.
void check_is_whole(const fs::path& file) {
  Elf64_Ehdr header{};
  std::ifstream stream(file, std::ios::binary);
  if (!stream) throw std::runtime_error(std::strerror(errno));
  stream.read(reinterpret_cast<char*>(&header), sizeof(header));
  if (!stream || std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) {
    throw std::runtime_error("it is not a shared object; build it with -shared -fPIC");
  }
  const std::uint64_t end = header.e_shoff + (std::uint64_t{header.e_shnum} * header.e_shentsize);
  if (header.e_ident[EI_CLASS] == ELFCLASS64 && fs::file_size(file) < end) {
    throw std::runtime_error("the file is cut short; copy or build it again");
  }
}

/// A plugin for another LibTorch often fails to load, and so cannot say what it was built for.
std::string libtorch_named_in(const fs::path& file) {
  std::ifstream stream(file, std::ios::binary);
  for (std::string text; std::getline(stream, text, '\0');) {
    const std::size_t at = text.find(LOOPTAP_LIBTORCH_PREFIX);
    if (at != std::string::npos) return text.substr(at);
  }
  return "";
}

std::string explain_load_failure(const fs::path& file, std::string reason) {
  constexpr std::string_view start = "(dlerror: ";
  if (const std::size_t at = reason.find(start); at != std::string::npos) {
    reason = reason.substr(at + start.size(), reason.rfind("):") - at - start.size());
  }
  if (reason.starts_with(file.string() + ": ")) reason.erase(0, file.string().size() + 2);
  if (const std::string id = libtorch_named_in(file); !id.empty()) {
    if (const std::string problem = extension_problem(id); !problem.empty()) {
      return problem + " (" + reason + ")";
    }
  }
  if (reason.find("undefined symbol") != std::string::npos) {
    reason += "; link the plugin with the library that defines it";
  }
  return reason;
}

const looptap_descriptor* open(const fs::path& file) {
  check_is_whole(file);
  auto library = std::make_unique<boost::dll::shared_library>();
  try {
    library->load(file.string(),
                  boost::dll::load_mode::rtld_now | boost::dll::load_mode::rtld_local);
  } catch (const std::exception& error) {
    throw std::runtime_error(explain_load_failure(file, error.what()));
  }
  // Never unloaded: thread-local destructors and LibTorch's callbacks may point into it.
  static auto* const loaded = new std::vector<std::unique_ptr<boost::dll::shared_library>>;
  const auto& kept = *loaded->emplace_back(std::move(library));
  if (!kept.has(entry_point)) {
    throw std::runtime_error(fmt::format(
        "it is no looptap plugin, since it does not export {}(); add LOOPTAP_PLUGIN(Type, \"{}\")",
        entry_point, plugin_name_of(file)));
  }
  return kept.get<const looptap_descriptor*()>(entry_point)();
}

}  // namespace

std::string kind_words(Kind kind) {
  constexpr std::array words{"schedule", "trace handler", "callback", "store", "check", "rule"};
  return words.at(static_cast<std::size_t>(kind) - LOOPTAP_SCHEDULE);
}

std::string kind_key(Kind kind) {
  std::string key = kind_words(kind);
  std::ranges::replace(key, ' ', '_');
  return key;
}

bool Plugin::is_trace_source() const {
  return kind == Kind::callback &&
         std::ranges::find(extensions, LOOPTAP_TRACE_SOURCE) != extensions.end();
}

std::string plugin_name_of(const fs::path& file) {
  if (file.extension() == ".py") return file.stem();
  if (file.extension() != ".so") return "";
  const std::string stem = file.stem().string();
  return stem.starts_with("lib") ? stem.substr(3) : stem;
}

const Plugin& load_plugin(const fs::path& file) {
  static std::mutex mutex;
  static auto* const plugins = new std::map<std::pair<fs::path, fs::file_time_type>, Plugin>;
  const std::scoped_lock lock(mutex);
  const bool is_python = file.extension() == ".py";
  const std::pair key(file, is_python ? fs::last_write_time(file) : fs::file_time_type());
  if (const auto found = plugins->find(key); found != plugins->end()) return found->second;

  Plugin plugin = is_python ? python::read_plugin(file) : read_declaration(open(file));
  plugin.file = file;
  if (plugin.kind == Kind::rule)
    throw std::runtime_error("it holds a bare rule; export that with LOOPTAP_CHECK_PLUGIN");
  if (plugin.name != plugin_name_of(file) && plugin.name != file.stem()) {
    throw std::runtime_error(fmt::format(
        "it holds the plugin '{0}', and plugins are found by file name; rename it to {0}.so",
        plugin.name));
  }
  return plugins->emplace(key, std::move(plugin)).first->second;
}

}  // namespace looptap::registry
