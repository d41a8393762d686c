// Where this looptap's files are. A build tree has the layout of an installation.
#pragma once

#include <filesystem>

namespace looptap::base {

/// The `lib` folder of the installation or build tree that this code runs from.
const std::filesystem::path& library_folder() noexcept;

/// A config that comes with looptap. "checkup" is what `looptap run` uses if it is given none.
inline std::filesystem::path shipped_config(const std::string& name = "checkup") {
  return library_folder().parent_path() / "share/looptap/configs" / (name + ".yaml");
}

}  // namespace looptap::base
