#pragma once

#include <link.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace looptap {

/// The executable or a library, as the dynamic loader describes it.
struct LoadedFile {
  std::array<char, 1024> path{};  // empty for the executable
  std::uintptr_t load_bias = 0;
  std::array<ElfW(Phdr), 32> headers{};
  std::size_t header_count = 0;

  std::span<const ElfW(Phdr)> segments() const { return {headers.data(), header_count}; }
};

/// It allocates nothing under the loader's lock. A heap profiler takes that lock inside malloc, and
/// would deadlock.
inline std::vector<LoadedFile> loaded_files() {
  const auto add = [](dl_phdr_info* info, std::size_t /*size*/, void* list) {
    auto& files = *static_cast<std::vector<LoadedFile>*>(list);
    if (files.size() == files.capacity()) return 1;
    LoadedFile& file = files.emplace_back();
    std::string_view(info->dlpi_name).copy(file.path.data(), file.path.size() - 1);
    file.load_bias = info->dlpi_addr;
    file.header_count = std::min<std::size_t>(info->dlpi_phnum, file.headers.size());
    std::copy_n(info->dlpi_phdr, file.header_count, file.headers.begin());
    return 0;
  };
  for (std::size_t room = 128;; room *= 2) {
    std::vector<LoadedFile> files;
    files.reserve(room);
    if (dl_iterate_phdr(add, &files) == 0) return files;
  }
}

}  // namespace looptap
