#include "cli/preload.hpp"

#include <cstdlib>

#include "base/log.hpp"
#include "cli/libtorch/binding.hpp"
#include "cli/libtorch/program.hpp"
#include "config/document.hpp"
#include "registry/catalog.hpp"

namespace looptap::cli {

namespace fs = std::filesystem;

/// AddressSanitizer insists on being the first library, lest another one replace malloc.
constexpr const char* any_link_order = "verify_asan_link_order=0";

void put_first(const char* variable, const std::string& entry) {
  const std::string rest = config::environment(variable);
  setenv(variable, (rest.empty() ? entry : entry + ":" + rest).c_str(), 1);
}

void preload_if_needed(const std::string& program) {
  const fs::path file = find_on_path(program);
  if (file.empty()) return;  // exec will report the error
  const ProgramLinks links = links_of(file);
  if (links.has_looptap) return;
  if (!links.libtorch) {
    return base::log(
        LOOPTAP_LOG_INFO,
        program +
            " links neither looptap nor LibTorch. Of the programs that it starts, only those "
            "that call Run::from_env() will be observed; for the others, add --children");
  }
  const fs::path preload = require_binding(*links.libtorch, Binding::preload);
  // The library takes these entries off again, so that the program's children are left alone.
  // By name, since LD_PRELOAD would split a path at a space.
  put_first("LD_LIBRARY_PATH", preload.parent_path());
  put_first("LD_PRELOAD", preload.filename());
  put_first("ASAN_OPTIONS", any_link_order);
}

void preload_into_children() {
  const fs::path library = base::library_folder() / "looptap" / "liblooptap_children.so";
  setenv("LOOPTAP_CHILDREN", fs::read_symlink("/proc/self/exe").c_str(), 1);
  // By its path if LD_PRELOAD can hold that, since scripts often set LD_LIBRARY_PATH anew.
  const bool needs_search = library.string().find_first_of(" :") != std::string::npos;
  if (needs_search) put_first("LD_LIBRARY_PATH", library.parent_path());
  put_first("LD_PRELOAD", needs_search ? library.filename() : library);
  put_first("ASAN_OPTIONS", any_link_order);
}

}  // namespace looptap::cli
