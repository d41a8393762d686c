#include "stacks/frames.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <boost/core/demangle.hpp>
#include <charconv>
#include <cstring>
#include <filesystem>
#include <looptap/plugin/threads.hpp>
#include <map>
#include <mutex>
#include <unordered_map>

#include "base/failure_text.hpp"
#include "stacks/exported_functions.hpp"

namespace looptap::stacks {
namespace {

struct Names {
  std::mutex files_mutex;
  std::map<const Library*, ObjectFile> files;
  std::map<const Library*, ExportedFunctions> exported;
  std::mutex mutex;
  std::unordered_map<Address, Frames> by_address;
};

Names& names() {
  static auto* const instance = new Names;  // never freed: a run may close during exit()
  return *instance;
}

/// Whether it is code from the headers of LibTorch, looptap or the standard library.
bool is_from_library_header(const Frame& frame) {
  static constexpr std::array namespaces{
      "at::", "c10::", "c10d::", "torch::", "std::", "__gnu_cxx::", "looptap::", "caffe2::"};
  static constexpr std::array folders{
      "/include/c++/",   "/include/ATen/",    "/include/c10/",
      "/include/torch/", "/include/looptap/", "/usr/include/",
      "/sysroot/",       "/lib/gcc/",         "/core/torch/interpose/"};
  // A linked program has looptap's stand-ins for two of CUDA's functions.
  return frame.function == "_start" || frame.function == "cudaStreamSynchronize" ||
         frame.function == "cudaEventSynchronize" ||
         std::ranges::any_of(namespaces,
                             [&](auto* it) { return frame.function.starts_with(it); }) ||
         std::ranges::any_of(folders,
                             [&](auto* it) { return frame.file.find(it) != std::string::npos; });
}

/// LibTorch's own functions are known by their exported symbols, which are in memory already.
std::vector<SourcePlace> places_at(Address address, const Library* library) {
  if (library != nullptr && library->is_programs) {
    // The executable's file may have been rebuilt since it started, but this link keeps the old
    // one.
    const std::string path = library->is_executable ? "/proc/self/exe" : library->path;
    ObjectFile& file = names().files.try_emplace(library, path, true).first->second;
    if (auto places = file.places_at(address - library->load_bias); !places.empty()) return places;
  }
  Dl_info info{};
  const bool is_libtorch =
      library != nullptr && library->path.find("/libtorch") != std::string::npos;
  if (is_libtorch &&
      !names().exported.try_emplace(library, library->path).first->second.is_empty()) {
    info.dli_sname = names().exported.at(library).name_at(address);
  } else {
    dladdr(reinterpret_cast<void*>(address), &info);  // NOLINT(performance-no-int-to-ptr)
  }
  return {{info.dli_sname != nullptr ? boost::core::demangle(info.dli_sname) : "", "", 0}};
}

/// The standard library cannot demangle all that a newer compiler writes, such as clang's names of
/// `template <auto>` functions. Their scopes come first, each after its length.
std::string leading_scopes(std::string_view mangled) {
  std::string_view rest =
      mangled.substr(std::min(mangled.find_first_not_of("_ZNK"), mangled.size()));
  std::string name = rest.starts_with("St") ? "std" : "";
  rest.remove_prefix(name.empty() ? 0 : 2);
  for (std::size_t length = 0;; rest.remove_prefix(length)) {
    const auto [end, error] = std::from_chars(rest.data(), rest.data() + rest.size(), length);
    rest.remove_prefix(end - rest.data());
    if (error != std::errc() || length > rest.size())
      return name.empty() ? std::string(mangled) : name;
    name.append(name.empty() ? "" : "::").append(rest.substr(0, length));
  }
}

}  // namespace

std::string short_function_name(std::string_view demangled) {
  if (demangled.starts_with("_Z")) return leading_scopes(demangled);
  constexpr std::string_view anonymous = "(anonymous namespace)::";
  std::string name;
  int depth = 0;
  for (std::string_view rest = demangled; !rest.empty(); rest.remove_prefix(1)) {
    while (rest.starts_with(anonymous)) rest.remove_prefix(anonymous.size());
    if (rest.empty()) break;
    if (depth == 0 && name.ends_with("operator")) {
      const std::size_t end = rest.find_first_of('(', 1);
      return name + std::string(rest.substr(0, std::min(end, rest.find('<', 2))));
    }
    const char next = rest.front();
    if (next == '<' || next == '(' || next == '[') ++depth;
    if (depth == 0 && next == ' ' && !rest.starts_with(" const") && !rest.starts_with(" [")) {
      name.clear();  // that was the return type
    } else if (depth == 0 && next == ' ') {
      rest.remove_prefix(rest.starts_with(" const") ? 5 : 0);
    } else if (depth == 0) {
      name += next;
    }
    if (next == '>' || next == ')' || next == ']') depth = std::max(depth - 1, 0);
  }
  return name;
}

Frames frames_of(std::vector<SourcePlace> places, const Library& library) {
  if (places.empty()) places.emplace_back();
  Frames frames;
  for (const SourcePlace& place : places) {
    Frame& frame = frames.emplace_back();
    frame.function = short_function_name(place.function);
    frame.file = std::filesystem::path(place.file).lexically_normal();
    frame.line = place.line;
    frame.library = std::filesystem::path(library.path).filename();
    frame.is_programs = library.is_programs && !is_from_library_header(frame);
  }
  // looptap's static library is linked into the program's file, so its frames look like the
  // program's. A function compiled in one of its .cpp files has none of the program's inlined.
  if (frames.back().function.starts_with("looptap::") && frames.back().file.ends_with(".cpp"))
    for (Frame& frame : frames) frame.is_programs = false;
  return frames;
}

Frame frame_of(const ScriptFrame& script) {
  const auto text = [](const auto& field) {
    return std::string(field.data(), strnlen(field.data(), field.size()));
  };
  const std::string file = text(script.file);
  return {{text(script.function), file, script.line},
          std::filesystem::path(file).filename(),
          script.is_programs != 0};
}

void name_addresses(std::span<const Address> addresses) {
  const std::scoped_lock files_lock(names().files_mutex);
  refresh_libraries();
  for (const Address address : addresses) {
    if (frames_at(address) != nullptr) continue;
    const Library* library = library_of(address);
    const ScriptFrame* script = script_frame_at(address);
    Frames frames = script != nullptr ? Frames{frame_of(*script)}
                                      : frames_of(places_at(address, library),
                                                  library != nullptr ? *library : Library{});
    const std::scoped_lock lock(names().mutex);
    names().by_address.emplace(address, std::move(frames));
  }
}

void name_addresses_aside(std::span<const Address> addresses) {
  if (std::ranges::all_of(addresses, frames_at)) return;
  const auto look_up = [addresses] { base::failure_of([&] { name_addresses(addresses); }); };
  base::failure_of([&] { const detail::BackgroundThread thread("names", look_up); });
  name_addresses(addresses);  // only those are left that no thread could be started for
}

const Frames* frames_at(Address address) {
  const std::scoped_lock lock(names().mutex);
  const auto found = names().by_address.find(address);
  return found != names().by_address.end() ? &found->second : nullptr;
}

}  // namespace looptap::stacks
