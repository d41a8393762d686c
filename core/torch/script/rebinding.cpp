// A library calls each exported function, even its own, through a table of addresses that the
// dynamic loader fills in. So writing ours there does what LD_PRELOAD would have done.
#include "torch/script/rebinding.hpp"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <looptap/run/error.hpp>
#include <map>
#include <span>
#include <unordered_map>

#include "support/system/loaded_files.hpp"
#include "torch/interpose/signature.hpp"

// NOLINTBEGIN(performance-no-int-to-ptr): ELF gives addresses as numbers
namespace looptap::script {
namespace {

using Definitions = std::unordered_map<std::string_view, void*>;

class LoadedLibrary {
 public:
  explicit LoadedLibrary(const LoadedFile& file) : name_(file.path.data()), base_(file.load_bias) {
    for (const ElfW(Phdr) & segment : file.segments()) {
      const ElfW(Addr) begin = base_ + segment.p_vaddr;
      if (segment.p_type == PT_GNU_RELRO)
        sealed_ = {page_of(begin), page_of(begin + segment.p_memsz)};
      if (segment.p_type != PT_DYNAMIC) continue;
      for (const auto* entry = reinterpret_cast<const ElfW(Dyn)*>(begin); entry->d_tag != DT_NULL;
           ++entry)
        dynamic_[entry->d_tag] = entry->d_un.d_val;
    }
  }

  void rebind(const Definitions& ours) {
    seal(false);
    rebind(ours, {table<ElfW(Rela)>(DT_JMPREL), dynamic_[DT_PLTRELSZ] / sizeof(ElfW(Rela))});
    // The first of these have no symbol, and are many.
    rebind(ours, std::span(table<ElfW(Rela)>(DT_RELA), dynamic_[DT_RELASZ] / sizeof(ElfW(Rela)))
                     .subspan(dynamic_[DT_RELACOUNT]));
    seal(true);
  }

 private:
  static ElfW(Addr) page_of(ElfW(Addr) address) { return address - (address % getpagesize()); }

  template <class Entry>
  const Entry* table(ElfW(Sxword) tag) {
    return reinterpret_cast<const Entry*>(dynamic_[tag]);
  }

  void rebind(const Definitions& ours, std::span<const ElfW(Rela)> relocations) {
    const auto* symbols = table<ElfW(Sym)>(DT_SYMTAB);
    const char* names = table<char>(DT_STRTAB);
    for (const ElfW(Rela) & each : relocations) {
      const auto type = ELF64_R_TYPE(each.r_info);
      // The last kind fills the tables of virtual functions.
      if (type != R_X86_64_JUMP_SLOT && type != R_X86_64_GLOB_DAT && type != R_X86_64_64) continue;
      const auto found = ours.find(names + symbols[ELF64_R_SYM(each.r_info)].st_name);
      if (found != ours.end()) *reinterpret_cast<void**>(base_ + each.r_offset) = found->second;
    }
  }

  /// The loader has made a part of the table read-only.
  void seal(bool is_sealed) const {
    if (mprotect(reinterpret_cast<void*>(sealed_.first), sealed_.second - sealed_.first,
                 is_sealed ? PROT_READ : PROT_READ | PROT_WRITE) != 0)
      throw Error("the system does not let looptap follow the calls of " + name_);
  }

  std::string name_;
  ElfW(Addr) base_;
  std::pair<ElfW(Addr), ElfW(Addr)> sealed_;
  std::map<ElfW(Sxword), ElfW(Xword)> dynamic_;
};

bool is_libtorchs(const LoadedFile& file) {
  const std::string_view path = file.path.data();
  const std::string_view name = path.substr(path.rfind('/') + 1);
  return name.starts_with("libtorch") || name.starts_with("libc10");
}

}  // namespace

void rebind_libtorch() {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&is_libtorchs), &self);
  void* const library = dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  Definitions ours;
  for (const char* symbol : interpose::interposed_symbols()) ours[symbol] = dlsym(library, symbol);
  for (const LoadedFile& file : loaded_files()) {
    if (is_libtorchs(file)) LoadedLibrary(file).rebind(ours);
  }
}

}  // namespace looptap::script
// NOLINTEND(performance-no-int-to-ptr)
