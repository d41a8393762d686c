// Names the functions that a loaded library exports. dladdr() reads all of them at each call, which
// for LibTorch takes most of a millisecond.
#pragma once

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <span>
#include <string>
#include <vector>

// NOLINTBEGIN(performance-no-int-to-ptr): ELF gives addresses as numbers
namespace looptap::stacks {

class ExportedFunctions {
 public:
  /// It keeps the library loaded.
  explicit ExportedFunctions(const std::string& path) {
    void* library = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    const link_map* map = nullptr;
    if (library == nullptr || dlinfo(library, RTLD_DI_LINKMAP, static_cast<void*>(&map)) != 0)
      return;
    const auto table = [&](ElfW(Sxword) tag) -> const void* {
      const ElfW(Dyn)* entry = map->l_ld;
      while (entry->d_tag != DT_NULL && entry->d_tag != tag) ++entry;
      return entry->d_tag == tag ? reinterpret_cast<const void*>(entry->d_un.d_ptr) : nullptr;
    };
    const auto* symbols = static_cast<const ElfW(Sym)*>(table(DT_SYMTAB));
    const auto* names = static_cast<const char*>(table(DT_STRTAB));
    for (const ElfW(Sym) & each :
         std::span(symbols, count_in(static_cast<const std::uint32_t*>(table(DT_GNU_HASH))))) {
      if (each.st_shndx != SHN_UNDEF && ELF64_ST_TYPE(each.st_info) == STT_FUNC)
        functions_.push_back({map->l_addr + each.st_value, each.st_size, names + each.st_name});
    }
    std::ranges::sort(functions_, {}, &Function::begin);
  }

  bool is_empty() const { return functions_.empty(); }
  /// The mangled name; null for code that the library does not export.
  const char* name_at(std::uintptr_t address) const {
    auto found = std::ranges::upper_bound(functions_, address, {}, &Function::begin);
    if (found == functions_.begin()) return nullptr;
    --found;
    return address - found->begin < found->size ? found->name : nullptr;
  }

 private:
  struct Function {
    std::uintptr_t begin;
    std::size_t size;
    const char* name;
  };

  /// Only the hash table tells how many symbols there are: the last chain ends with the last.
  static std::size_t count_in(const std::uint32_t* hash) {
    if (hash == nullptr) return 0;
    const std::span buckets(hash + 4 + (hash[2] * sizeof(ElfW(Addr)) / 4), hash[0]);
    const std::uint32_t first_hashed = hash[1];
    std::uint32_t last = std::ranges::max(buckets);
    if (last < first_hashed) return first_hashed;
    while (buckets.data()[buckets.size() + last - first_hashed] % 2 == 0) ++last;
    return last + 1;
  }

  std::vector<Function> functions_;
};

}  // namespace looptap::stacks
// NOLINTEND(performance-no-int-to-ptr)
