#include "base/installation.hpp"

#include <dlfcn.h>

namespace looptap::base {

static std::filesystem::path find_library_folder() noexcept {
  std::error_code unknown;
  Dl_info here{};
  dladdr(reinterpret_cast<void*>(&find_library_folder), &here);
  const std::filesystem::path file = here.dli_fname != nullptr ? here.dli_fname : "";
  if (file.filename().string().starts_with("liblooptap.so"))
    return std::filesystem::canonical(file, unknown).parent_path();
  // bin/looptap and lib/looptap/looptap-check each link a copy of this code.
  const std::filesystem::path program = std::filesystem::canonical("/proc/self/exe", unknown);
  const std::filesystem::path above = program.parent_path().parent_path();
  return program.filename() == "looptap-check" ? above : above / "lib";
}

const std::filesystem::path& library_folder() noexcept {
  static const std::filesystem::path folder = find_library_folder();
  return folder;
}

// Found as the library loads: the loader's path may be relative, and the program may chdir later.
[[maybe_unused]] const bool library_folder_found = !library_folder().empty();

}  // namespace looptap::base
