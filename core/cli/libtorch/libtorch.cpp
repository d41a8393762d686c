#include "cli/libtorch/libtorch.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <looptap/run/error.hpp>

#include "cli/libtorch/elf_file.hpp"
#include "cli/libtorch/program.hpp"
#include "config/document.hpp"

namespace looptap::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* main_library = "libtorch_cpu.so";

/// The library itself does not have its version.
std::string version_in(const fs::path& headers) {
  for (const char* header :
       {"torch/headeronly/version.h", "torch/csrc/api/include/torch/version.h"}) {
    std::ifstream stream(headers / header);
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

LibTorch describe_libtorch(const fs::path& library) {
  const fs::path real = fs::canonical(library);
  const std::string id = read_elf(real).value_or(ElfFile()).build_id;
  LibTorch libtorch{
      library.lexically_normal(), fmt::format("{}-{}", id, fs::file_size(real)), {}, ""};
  const fs::path above = real.parent_path().parent_path();
  std::vector<fs::path> places{libtorch.library.parent_path().parent_path() / "include",
                               above / "include"};
  if (above.filename() == "lib")
    places.push_back(above.parent_path() / "include");  // Debian's layout
  if (const std::string given = config::environment("LOOPTAP_LIBTORCH_HEADERS"); !given.empty())
    places = {fs::absolute(given), fs::absolute(given) / "include"};
  for (const fs::path& place : places) {
    libtorch.version = version_in(place);
    if (libtorch.version.empty()) continue;
    libtorch.headers = place;
    break;
  }
  return libtorch;
}

bool has_libtorch_inside(const fs::path& program) {
  std::ifstream stream(program, std::ios::binary);
  for (std::string text; std::getline(stream, text, '\0');) {
    if (text.find("N3c1010TensorImplE") != text.npos)
      return true;  // the name that its typeinfo holds
  }
  return false;
}

}  // namespace

ProgramLinks links_of(const fs::path& program) {
  const std::map<std::string, fs::path> libraries = linked_libraries(program);
  const auto named = [&](std::string_view start) {
    return std::ranges::find_if(libraries,
                                [&](const auto& each) { return each.first.starts_with(start); });
  };
  ProgramLinks links{named("liblooptap.so") != libraries.end(), std::nullopt};
  const auto found = named(main_library);
  if (found != libraries.end() && !found->second.empty())
    links.libtorch = describe_libtorch(found->second);
  if (links.has_looptap || links.libtorch) return links;
  if (found != libraries.end() || named("libtorch.so") != libraries.end()) {
    throw ConfigError(program.string() +
                      " needs LibTorch, which the dynamic loader will not find; add LibTorch's lib "
                      "folder to LD_LIBRARY_PATH");
  }
  if (has_libtorch_inside(program)) {
    throw ConfigError(program.string() +
                      " has LibTorch linked statically, so its calls cannot be seen from outside; "
                      "link the shared LibTorch");
  }
  return links;
}

LibTorch libtorch_in(const fs::path& folder) {
  for (const fs::path& place : {folder / "lib", folder}) {
    if (fs::exists(place / main_library))
      return describe_libtorch(fs::absolute(place / main_library));
  }
  throw ConfigError(fmt::format("{} has no lib/{}; give the folder of a shared LibTorch",
                                folder.string(), main_library));
}

void require_supported(const LibTorch& libtorch) {
  const std::string where = libtorch.library.string();
  if (libtorch.headers.empty()) {
    throw ConfigError(
        "the headers of " + where +
        " were not found. Put that LibTorch's `include` folder beside its `lib`, or set "
        "LOOPTAP_LIBTORCH_HEADERS to it");
  }
  const auto numbers = [](const std::string& version) {
    return std::pair(std::stoi(version), std::stoi(version.substr(version.find('.') + 1)));
  };
  if (numbers(libtorch.version) < numbers(LOOPTAP_OLDEST_LIBTORCH)) {
    throw ConfigError(fmt::format(
        "{} is LibTorch {}, and looptap needs {} or later; build the program with a newer one",
        where, libtorch.version, LOOPTAP_OLDEST_LIBTORCH));
  }
  if (!has_dynamic_symbol(libtorch.library, "__cxx11")) {
    throw ConfigError(where +
                      " was built with the old ABI of std::string; use a LibTorch with the cxx11 "
                      "ABI, as all official ones from 2.7 on have");
  }
}

}  // namespace looptap::cli
