#include "cli/preload.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <fstream>
#include <looptap/plugin/process.hpp>
#include <looptap/run/error.hpp>
#include <sstream>

#include "base/log.hpp"
#include "config/document.hpp"
#include "registry/catalog.hpp"

namespace looptap::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* preload_library = "liblooptap_preload.so";

fs::path find_on_path(const std::string& program) {
  if (program.find('/') != program.npos) return fs::absolute(program);
  std::istringstream folders(config::environment("PATH"));
  for (std::string folder; std::getline(folders, folder, ':');) {
    fs::path file = fs::absolute(fs::path(folder) / program);
    if (access(file.c_str(), X_OK) == 0 && fs::is_regular_file(file)) return file;
  }
  return {};
}

/// What ldd says; nothing for a script or a static program.
std::string libraries_of(const fs::path& file) {
  return run_program({"ldd", file}, {"LC_ALL=C"}).output;
}

/// The path of libtorch_cpu.so in ldd's output. Empty if it is not listed, and "not found" if the
/// loader cannot find it.
fs::path libtorch_among(const std::string& libraries) {
  constexpr std::string_view start = "libtorch_cpu.so => ";
  const std::size_t at = libraries.find(start);
  if (at == libraries.npos) return {};
  const std::string line =
      libraries.substr(at + start.size(), libraries.find('\n', at) - at - start.size());
  return line.substr(0, line.rfind(" (0x"));
}

bool has_libtorch_inside(const fs::path& program) {
  std::ifstream stream(program, std::ios::binary);
  for (std::string text; std::getline(stream, text, '\0');) {
    if (text.find("N3c1010TensorImplE") != text.npos)
      return true;  // the name that its typeinfo holds
  }
  return false;
}

/// Reads LibTorch's version from its headers, since the library does not have it.
std::string version_beside(const fs::path& library) {
  for (const char* header :
       {"include/torch/headeronly/version.h", "include/torch/csrc/api/include/torch/version.h"}) {
    std::ifstream stream(library.parent_path().parent_path() / header);
    std::string version;
    for (std::string word; stream >> word;) {
      const bool is_part = word == "TORCH_VERSION_MAJOR" || word == "TORCH_VERSION_MINOR" ||
                           word == "TORCH_VERSION_PATCH";
      if (is_part && stream >> word && std::isdigit(static_cast<unsigned char>(word.front())) != 0)
        version += (version.empty() ? "" : ".") + word;
    }
    if (!version.empty()) return version;
  }
  return "";
}

void require_our_libtorch(const std::string& program, const fs::path& theirs,
                          const fs::path& preload) {
  const std::string version = version_beside(theirs);
  std::error_code missing;
  const bool is_same =
      version.empty()
          ? fs::file_size(theirs) == fs::file_size(libtorch_among(libraries_of(preload)), missing)
          : version == LOOPTAP_LIBTORCH_VERSION;
  if (is_same) return;
  throw ConfigError(
      fmt::format("{} uses {} ({}), and this looptap was built against LibTorch {}; build looptap "
                  "against the program's",
                  program, version.empty() ? "another LibTorch" : "LibTorch " + version,
                  theirs.string(), LOOPTAP_LIBTORCH_VERSION));
}

/// The library takes the first entry off again, so that the program's children are left alone.
void put_first(const char* variable, const std::string& entry) {
  const std::string rest = config::environment(variable);
  setenv(variable, (rest.empty() ? entry : entry + ":" + rest).c_str(), 1);
}

}  // namespace

void preload_if_needed(const std::string& program) {
  const fs::path file = find_on_path(program);
  if (!fs::is_regular_file(file)) return;  // exec will report the error
  const std::string libraries = libraries_of(file);
  if (libraries.find("liblooptap.so") != libraries.npos) return;

  const fs::path theirs = libtorch_among(libraries);
  if (theirs.empty() && has_libtorch_inside(file)) {
    throw ConfigError(program +
                      " has LibTorch linked statically, so its calls cannot be seen from outside; "
                      "link the shared LibTorch");
  }
  if (theirs.empty()) {
    base::log(LOOPTAP_LOG_INFO,
              program +
                  " links neither looptap nor LibTorch. Of the programs that it starts, only those "
                  "that call Run::from_env() will be observed; for the others, add --children");
  }
  if (!fs::exists(theirs)) return;

  const fs::path preload = registry::library_folder() / "looptap" / preload_library;
  if (!fs::exists(preload))
    throw ConfigError(program + " does not use looptap, and this looptap lacks " +
                      preload.string() + "; build it with LibTorch");
  require_our_libtorch(program, theirs, preload);
  // By name, since LD_PRELOAD would split a path at a space.
  put_first("LD_LIBRARY_PATH", preload.parent_path());
  put_first("LD_PRELOAD", preload_library);
}

void preload_into_children() {
  const fs::path library = registry::library_folder() / "looptap" / "liblooptap_children.so";
  if (!fs::exists(library))
    throw ConfigError("this looptap lacks " + library.string() + "; build it with LibTorch");
  setenv("LOOPTAP_CHILDREN", fs::read_symlink("/proc/self/exe").c_str(), 1);
  // By its path if LD_PRELOAD can hold that, since scripts often set LD_LIBRARY_PATH anew.
  const bool needs_search = library.string().find_first_of(" :") != std::string::npos;
  if (needs_search) put_first("LD_LIBRARY_PATH", library.parent_path());
  put_first("LD_PRELOAD", needs_search ? library.filename() : library);
}

}  // namespace looptap::cli
