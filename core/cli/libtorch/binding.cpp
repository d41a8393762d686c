#include "cli/libtorch/binding.hpp"

#include <fmt/format.h>

#include <boost/crc.hpp>
#include <fstream>
#include <looptap/plugin/files/file_lock.hpp>
#include <looptap/plugin/files/home_folder.hpp>
#include <looptap/run/error.hpp>
#include <set>
#include <sstream>

#include "base/log.hpp"
#include "cli/libtorch/building.hpp"
#include "cli/libtorch/elf_file.hpp"
#include "config/document.hpp"
#include "registry/catalog.hpp"

namespace looptap::cli {
namespace {

namespace fs = std::filesystem;

const char* file_name_of(Binding binding) {
  return binding == Binding::preload ? "liblooptap_preload.so" : "looptap-inspect";
}

std::string digest_of(std::string_view text) {
  boost::crc_optimal<64, 0x42F0E1EBA9EA3693> digest;
  digest.process_bytes(text.data(), text.size());
  return fmt::format("{:016x}", digest.checksum());
}

/// Changes with looptap, and with the place that it is installed in, which a binding refers to.
std::string own_identity() {
  std::ostringstream text;
  text << core_library() << read_elf(core_library()).value_or(ElfFile()).build_id;
  const std::set<fs::path> files(fs::recursive_directory_iterator(source_folder() / "core/torch"),
                                 {});
  for (const fs::path& file : files) {
    if (fs::is_regular_file(file)) text << std::ifstream(file).rdbuf();
  }
  return text.str();
}

/// This LibTorch's cache folder, with a subfolder for each compiler. Naming it reads no headers,
/// since a compute node may lack them.
fs::path folder_for(const LibTorch& libtorch) {
  static const std::string own = digest_of(own_identity());
  return cache_folder() / fmt::format("libtorch-{}-looptap-{}", digest_of(libtorch.build), own);
}

bool suits_prebuilt(const LibTorch& libtorch, Binding binding) {
  if (!fs::exists(prebuilt(binding))) return false;
  if (!libtorch.version.empty()) return libtorch.version == LOOPTAP_LIBTORCH_VERSION;
  const std::optional<LibTorch> ours = links_of(prebuilt(binding)).libtorch;
  return ours && ours->build == libtorch.build;
}

fs::path cached(const LibTorch& libtorch, const Compiler& compiler, Binding binding) {
  return folder_for(libtorch) / digest_of(compiler.version) / file_name_of(binding);
}

void build_once(const LibTorch& libtorch, const Compiler& compiler, Binding binding,
                const fs::path& file) {
  const FileLock lock(file.string() + ".lock");
  if (!lock.take({})) {
    base::log(LOOPTAP_LOG_INFO,
              "waiting for another process to build the part for LibTorch " + libtorch.version);
    if (!lock.take(std::chrono::hours(1)))
      throw std::runtime_error("another process has been building " + file.string() +
                               " for an hour");
  }
  if (!fs::exists(file)) build_binding(libtorch, compiler, binding, file);
}

}  // namespace

fs::path prebuilt(Binding binding) {
  return base::library_folder() / "looptap" / file_name_of(binding);
}

fs::path cache_folder() {
  if (const std::string own = config::environment("LOOPTAP_CACHE_DIR"); !own.empty())
    return fs::absolute(expand_home(own));
  const std::string caches = config::environment("XDG_CACHE_HOME");
  return fs::absolute(expand_home(caches.empty() ? "~/.cache" : caches)) / "looptap";
}

std::optional<fs::path> find_binding(const LibTorch& libtorch, Binding binding) {
  if (suits_prebuilt(libtorch, binding)) return prebuilt(binding);
  const std::optional<Compiler> compiler = find_compiler();
  std::error_code missing;
  if (compiler && fs::exists(cached(libtorch, *compiler, binding), missing))
    return cached(libtorch, *compiler, binding);
  // A node that cannot build takes what another has built.
  for (const auto& entry : fs::directory_iterator(folder_for(libtorch), missing)) {
    fs::path file = entry.path() / file_name_of(binding);
    if (fs::exists(file, missing) &&
        (libtorch.headers.empty() || access(entry.path().c_str(), W_OK) != 0 ||
         !compiler_problem(compiler).empty()))
      return file;
  }
  return std::nullopt;
}

fs::path require_binding(const LibTorch& libtorch, Binding binding) {
  if (const std::optional<fs::path> found = find_binding(libtorch, binding)) return *found;
  require_supported(libtorch);
  const std::optional<Compiler> compiler = find_compiler();
  if (const std::string problem = compiler_problem(compiler); !problem.empty() || !compiler)
    throw ConfigError("looptap has to be built for LibTorch " + libtorch.version + ", but " +
                      problem);
  fs::path file = cached(libtorch, *compiler, binding);
  try {
    build_once(libtorch, *compiler, binding, file);
  } catch (const std::system_error& error) {
    throw ConfigError(error.what() +
                      std::string("; set LOOPTAP_CACHE_DIR to a folder that can be written to"));
  }
  return file;
}

}  // namespace looptap::cli
