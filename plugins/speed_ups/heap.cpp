// glibc gives large blocks back to the system, so each step takes its page faults anew.
#include <dlfcn.h>
#include <malloc.h>

#include <cstring>
#include <looptap/plugin.hpp>

namespace {

constexpr int kept_bytes = 1 << 30;
constexpr int largest_block_of_old_glibc = 32 << 20;

struct Heap : looptap::SpeedUp {
  static void describe(looptap::Spec<Heap>& spec) {
    spec.summary("Keeps up to 1 GiB of freed memory for the next step, which spares page faults.");
    spec.speed_up(looptap::Exactness::same_bits);
  }

  void switch_on() override {
    mallopt(M_TRIM_THRESHOLD, kept_bytes);
    if (mallopt(M_MMAP_THRESHOLD, kept_bytes) == 0)
      mallopt(M_MMAP_THRESHOLD, largest_block_of_old_glibc);
  }

  std::string obstacle() override {
    Dl_info library{};
    dladdr(dlsym(RTLD_DEFAULT, "posix_memalign"), &library);
    const bool is_glibc =
        library.dli_fname != nullptr && std::strstr(library.dli_fname, "/libc.") != nullptr;
    return is_glibc ? "" : "the program does not use glibc's malloc";
  }

  std::vector<looptap::Candidate> candidates() override {
    const std::string bytes = std::to_string(kept_bytes);
    return {
        {.in_code = "export MALLOC_TRIM_THRESHOLD_=" + bytes + " MALLOC_MMAP_THRESHOLD_=" + bytes}};
  }
};

}  // namespace

LOOPTAP_PLUGIN(Heap, "heap")
