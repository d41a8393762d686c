#include "stacks/libraries.hpp"

#include <link.h>
#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <deque>
#include <filesystem>
#include <mutex>
#include <utility>
#include <vector>

#include "bridge/interpreter.hpp"
#include "support/system/loaded_files.hpp"

namespace looptap::stacks {
namespace {

/// Each version lives for ever, since a signal handler may still be reading it.
struct Listing {
  std::vector<const Library*> by_address;
  const Listing* earlier;
};
constinit std::atomic<const Listing*> listing{nullptr};

bool is_programs(const std::filesystem::path& file) {
  static constexpr std::array others{
      "libtorch", "libc10",   "liblooptap", "libc.so",  "libm.so",  "libmvec",  "libstdc++",
      "libc++",   "libgcc_s", "libpthread", "libdl.so", "librt.so", "ld-linux", "linux-vdso",
      "libgomp",  "libomp",   "libiomp",    "libmkl",   "libdnnl",  "libsleef", "libopenblas",
      "libblas",  "libcblas", "liblapack",  "libtbb",   "libcuda",  "libcudnn", "libcublas",
      "libnccl",  "libcupti", "libpython",  "libasan",  "libtsan",  "libgloo",  "libprotobuf"};
  const std::string name = file.filename();
  const bool is_built_in_plugin = file.parent_path().parent_path().filename() == "looptap" &&
                                  file.parent_path().filename() == "plugins";
  // In a script, the lines that its author knows are the script's.
  return !is_built_in_plugin && bridge::interpreter() == nullptr &&
         std::ranges::none_of(others, [&](const char* start) { return name.starts_with(start); });
}

Library library_in(const LoadedFile& file) {
  Library library{.path = file.path.data(), .begin = ~Address{0}, .load_bias = file.load_bias};
  for (const ElfW(Phdr) & segment : file.segments()) {
    const Address at = file.load_bias + segment.p_vaddr;
    if (segment.p_type == PT_GNU_EH_FRAME) library.frame_header = at;
    if (segment.p_type != PT_LOAD || (segment.p_flags & PF_X) == 0) continue;
    library.begin = std::min(library.begin, at);
    library.end = std::max(library.end, at + segment.p_memsz);
  }
  return library;
}

unsigned long long count_changes() {
  unsigned long long changes = 0;
  dl_iterate_phdr(
      [](dl_phdr_info* info, std::size_t, void* count) {
        *static_cast<unsigned long long*>(count) = info->dlpi_adds + info->dlpi_subs;
        return 1;
      },
      &changes);
  return changes;
}

}  // namespace

FileStamp FileStamp::of(const char* path) {
  struct stat about{};
  if (stat(path, &about) != 0 || !S_ISREG(about.st_mode)) return {};
  return {static_cast<std::uint64_t>(about.st_size),
          (about.st_mtim.tv_sec * 1'000'000'000) + about.st_mtim.tv_nsec};
}

void refresh_libraries() {
  struct Known {
    std::mutex mutex;
    std::deque<Library> libraries;
    unsigned long long changes = 0;
  };
  static auto* const known = new Known;  // never freed: a run may close during exit()
  const std::scoped_lock lock(known->mutex);
  const unsigned long long changes = count_changes();
  if (std::exchange(known->changes, changes) == changes) return;

  std::vector<const Library*> sorted;
  for (const LoadedFile& file : loaded_files()) {
    Library library = library_in(file);
    if (library.end == 0) continue;
    std::error_code missing;
    library.is_executable = library.path.empty();
    if (library.is_executable)
      library.path = std::filesystem::read_symlink("/proc/self/exe", missing);
    if (!library.path.starts_with('/') && library.path.find('/') != std::string::npos)
      library.path = std::filesystem::absolute(library.path, missing);
    library.is_programs = is_programs(library.path);
    library.stamp = FileStamp::of(library.is_executable ? "/proc/self/exe" : library.path.c_str());
    const auto same = std::ranges::find_if(known->libraries, [&](const Library& each) {
      return each.begin == library.begin && each.end == library.end && each.path == library.path;
    });
    sorted.push_back(same != known->libraries.end()
                         ? &*same
                         : &known->libraries.emplace_back(std::move(library)));
  }
  std::ranges::sort(sorted, {}, &Library::begin);
  // A program that keeps loading and unloading one library must not pile up listings.
  const auto is_listed = [](const Library* each) { return library_of(each->begin) == each; };
  if (!std::ranges::all_of(sorted, is_listed)) listing = new Listing{std::move(sorted), listing};
}

const Library* library_of(Address address) noexcept {
  const Listing* now = listing.load(std::memory_order_acquire);
  if (now == nullptr) return nullptr;
  const auto after = std::ranges::upper_bound(now->by_address, address, {}, &Library::begin);
  if (after == now->by_address.begin()) return nullptr;
  const Library* library = *std::prev(after);
  return address < library->end ? library : nullptr;
}

}  // namespace looptap::stacks
