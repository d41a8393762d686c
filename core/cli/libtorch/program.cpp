// ldd would tell the same, but `looptap run` must also work where no further process can start.
#include "cli/libtorch/program.hpp"

#include <unistd.h>

#include <boost/algorithm/string/replace.hpp>
#include <deque>
#include <fstream>
#include <sstream>

#include "cli/libtorch/elf_file.hpp"
#include "config/document.hpp"

namespace looptap::cli {
namespace {

namespace fs = std::filesystem;
using Folders = std::vector<fs::path>;

void add_folders(const std::string& list, const fs::path& origin, Folders& folders) {
  std::istringstream entries(list);
  for (std::string entry; std::getline(entries, entry, ':');) {
    for (const char* name : {"${ORIGIN}", "$ORIGIN"})
      boost::replace_all(entry, name, origin.string());
    folders.emplace_back(entry.empty() ? "." : entry);
  }
}

/// Where ldconfig has seen a library of this name, and then the loader's own folders.
std::vector<fs::path> system_places(const std::string& name) {
  static const std::string cache = [] {
    std::ostringstream bytes;
    bytes << std::ifstream("/etc/ld.so.cache", std::ios::binary).rdbuf();
    return bytes.str();
  }();
  std::vector<fs::path> places;
  const std::string ending = "/" + name + '\0';
  for (std::size_t at = cache.find(ending); at != cache.npos; at = cache.find(ending, at + 1))
    places.emplace_back(cache.c_str() + cache.rfind('\0', at) + 1);
  for (const char* folder : {"/usr/lib/x86_64-linux-gnu", "/usr/lib64", "/usr/lib"})
    places.push_back(fs::path(folder) / name);
  return places;
}

struct Loaded {
  fs::path file;
  ElfFile elf;
  Folders inherited;  // the RPATHs of those that led to it
};

std::optional<Loaded> first_readable(const std::vector<fs::path>& places,
                                     const Folders& inherited) {
  for (const fs::path& place : places) {
    if (std::optional<ElfFile> elf = read_elf(place))
      return Loaded{fs::absolute(place), std::move(*elf), inherited};
  }
  return std::nullopt;
}

/// In the order that ld.so(8) gives.
std::optional<Loaded> load(const std::string& name, const Loaded& user, const fs::path& program) {
  Folders rpaths;
  if (!user.elf.runpath) add_folders(user.elf.rpath, user.file.parent_path(), rpaths);
  rpaths.insert(rpaths.end(), user.inherited.begin(), user.inherited.end());
  if (name.find('/') != name.npos) return first_readable({name}, rpaths);
  Folders places = user.elf.runpath ? Folders() : rpaths;
  add_folders(config::environment("LD_LIBRARY_PATH"), program.parent_path(), places);
  add_folders(user.elf.runpath.value_or(""), user.file.parent_path(), places);
  for (fs::path& place : places) place /= name;
  std::optional<Loaded> found = first_readable(places, rpaths);
  return found ? found : first_readable(system_places(name), rpaths);
}

}  // namespace

fs::path find_on_path(const std::string& program) {
  if (program.find('/') != program.npos)
    return fs::is_regular_file(program) ? fs::absolute(program) : "";
  std::istringstream folders(config::environment("PATH"));
  for (std::string folder; std::getline(folders, folder, ':');) {
    fs::path file = fs::absolute(fs::path(folder) / program);
    if (access(file.c_str(), X_OK) == 0 && fs::is_regular_file(file)) return file;
  }
  return {};
}

std::map<std::string, fs::path> linked_libraries(const fs::path& program) {
  const fs::path real = fs::canonical(program);
  std::deque<Loaded> waiting;
  if (std::optional<Loaded> first = first_readable({real}, {}))
    waiting.push_back(std::move(*first));
  std::map<std::string, fs::path> libraries;
  for (; !waiting.empty(); waiting.pop_front()) {
    for (const std::string& name : waiting.front().elf.needed) {
      const auto [entry, is_new] = libraries.try_emplace(fs::path(name).filename());
      std::optional<Loaded> library = is_new ? load(name, waiting.front(), real) : std::nullopt;
      if (!library) continue;
      entry->second = library->file;
      waiting.push_back(std::move(*library));
    }
  }
  return libraries;
}

}  // namespace looptap::cli
