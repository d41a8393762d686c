#include "cli/libtorch/elf_file.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gelf.h>
#include <unistd.h>

#include <functional>
#include <span>

namespace looptap::cli {
namespace {

class OpenElf {
 public:
  explicit OpenElf(const std::filesystem::path& file)
      : descriptor_(open(file.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
    elf_version(EV_CURRENT);
    elf_ = elf_begin(descriptor_, ELF_C_READ_MMAP, nullptr);
  }
  OpenElf(const OpenElf&) = delete;
  OpenElf& operator=(const OpenElf&) = delete;
  ~OpenElf() {
    elf_end(elf_);
    close(descriptor_);
  }

  bool is_64_bit() const { return elf_ != nullptr && gelf_getclass(elf_) == ELFCLASS64; }

  /// `visit` gets each such section's data, and the section that holds its strings.
  void for_sections(GElf_Word type,
                    const std::function<void(Elf_Data*, std::size_t)>& visit) const {
    for (Elf_Scn* section = nullptr; (section = elf_nextscn(elf_, section)) != nullptr;) {
      GElf_Shdr header{};
      if (gelf_getshdr(section, &header) == nullptr || header.sh_type != type) continue;
      if (Elf_Data* data = elf_getdata(section, nullptr)) visit(data, header.sh_link);
    }
  }

  std::string_view text(std::size_t strings, std::size_t offset) const {
    const char* found = elf_strptr(elf_, strings, offset);
    return found != nullptr ? found : "";
  }

 private:
  int descriptor_;
  Elf* elf_ = nullptr;
};

}  // namespace

std::optional<ElfFile> read_elf(const std::filesystem::path& file) {
  const OpenElf elf(file);
  if (!elf.is_64_bit()) return std::nullopt;
  ElfFile found;
  elf.for_sections(SHT_DYNAMIC, [&](Elf_Data* data, std::size_t strings) {
    GElf_Dyn entry{};
    for (int i = 0; gelf_getdyn(data, i, &entry) != nullptr && entry.d_tag != DT_NULL; ++i) {
      if (entry.d_tag == DT_NEEDED) found.needed.emplace_back(elf.text(strings, entry.d_un.d_val));
      if (entry.d_tag == DT_RPATH) found.rpath = elf.text(strings, entry.d_un.d_val);
      if (entry.d_tag == DT_RUNPATH) found.runpath = elf.text(strings, entry.d_un.d_val);
    }
  });
  elf.for_sections(SHT_NOTE, [&](Elf_Data* data, std::size_t /*strings*/) {
    GElf_Nhdr note{};
    std::size_t name_at = 0;
    std::size_t value_at = 0;
    for (std::size_t at = 0; (at = gelf_getnote(data, at, &note, &name_at, &value_at)) > 0;) {
      const std::span value(static_cast<const unsigned char*>(data->d_buf) + value_at,
                            note.n_descsz);
      if (note.n_type == NT_GNU_BUILD_ID)
        found.build_id = fmt::format("{:02x}", fmt::join(value, ""));
    }
  });
  return found;
}

bool has_dynamic_symbol(const std::filesystem::path& file, std::string_view part) {
  const OpenElf elf(file);
  bool is_found = false;
  elf.for_sections(SHT_DYNSYM, [&](Elf_Data* data, std::size_t strings) {
    GElf_Sym symbol{};
    for (int i = 0; !is_found && gelf_getsym(data, i, &symbol) != nullptr; ++i)
      is_found = elf.text(strings, symbol.st_name).find(part) != part.npos;
  });
  return is_found;
}

}  // namespace looptap::cli
