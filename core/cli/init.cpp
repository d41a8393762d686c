#include <looptap/plugin/files/atomic_file.hpp>
#include <looptap/plugin/files/home_folder.hpp>

#include "cli/shared.hpp"
#include "support/text/shell.hpp"

namespace looptap::cli {

void init(const std::string& file) {
  const std::filesystem::path path = std::filesystem::absolute(expand_home(file));
  if (std::filesystem::exists(path))
    throw ConfigError(file + " exists already; give another name, as in `looptap init mine.yaml`");
  AtomicFile copy(path.parent_path());
  copy.append(base::shipped_config());
  copy.publish(path);
  std::printf("Wrote %s. Run with it:\n\n  looptap run %s -- PROGRAM\n", file.c_str(),
              path_word(file).c_str());
}

}  // namespace looptap::cli
