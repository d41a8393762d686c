#include "torch/interpose/signature.hpp"

#include <dlfcn.h>
#include <link.h>

#include <looptap/run/error.hpp>

namespace looptap::interpose {
namespace {

const link_map* link_map_of(void* library) {
  const link_map* map = nullptr;
  if (library != nullptr) dlinfo(library, RTLD_DI_LINKMAP, static_cast<void*>(&map));
  return map;
}

/// The names of all the symbols of a loaded library, each ending in NUL.
std::string_view symbol_names(const link_map* map) {
  if (map == nullptr) return {};
  ElfW(Addr) names = 0;
  std::size_t size = 0;
  for (const ElfW(Dyn)* entry = map->l_ld; entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag == DT_STRTAB) names = entry->d_un.d_ptr;
    if (entry->d_tag == DT_STRSZ) size = entry->d_un.d_val;
  }
  if (names < map->l_addr) names += map->l_addr;        // not every loader relocates it
  return {reinterpret_cast<const char*>(names), size};  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace

// The symbol is found by the start of its mangled name, so that its parameters need not be spelt.
// Asking the loader for the name of our own function would fail in a program that hides symbols,
// and such a program must still be able to train.
void* find_in_libtorch(const std::string& start) {
  static void* const library = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
  if (void* whole_name = library != nullptr ? dlsym(library, start.c_str()) : nullptr)
    return whole_name;
  const std::string_view names = symbol_names(link_map_of(library));
  for (auto at = names.find(start); at != names.npos; at = names.find(start, at + 1)) {
    if (void* definition = dlsym(library, &names[at])) return definition;
  }
  throw Error("libtorch_cpu.so has no " + start +
              "; build looptap against this program's LibTorch");
}

void* find_first(std::atomic<void*>& found, const char* symbol) {
  return found = find_in_libtorch(symbol);
}

std::vector<const char*>& interposed_symbols() {
  static std::vector<const char*> symbols;
  return symbols;
}

bool list_as_interposed(const char* symbol) noexcept {
  interposed_symbols().push_back(symbol);
  return true;
}

bool program_calls(std::string_view start) {
  for (const link_map* map = link_map_of(dlopen(nullptr, RTLD_LAZY)); map != nullptr;
       map = map->l_next) {
    const std::string_view path = map->l_name;
    const std::string_view name = path.substr(path.rfind('/') + 1);
    if (name.starts_with("liblooptap") || name.starts_with("libtorch")) continue;
    if (symbol_names(map).find(start) != std::string_view::npos) return true;
  }
  return false;
}

void* find_in_libtorch(const std::type_info& owner, std::string_view method) {
  std::string start = std::string("_Z") + owner.name();
  start.insert(start.size() - 1, std::to_string(method.size()) + std::string(method));
  return find_in_libtorch(start);
}

}  // namespace looptap::interpose
