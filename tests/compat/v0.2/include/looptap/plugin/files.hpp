// Writing files from a plugin: where they go, what becomes of an earlier run's, and writing them so
// that a crash leaves no half file. docs/plugins.md has examples.
#pragma once

#include <looptap/plugin/files/append_file.hpp>   // IWYU pragma: export
#include <looptap/plugin/files/atomic_file.hpp>   // IWYU pragma: export
#include <looptap/plugin/files/file_handler.hpp>  // IWYU pragma: export
#include <looptap/plugin/files/file_lock.hpp>     // IWYU pragma: export
#include <looptap/plugin/files/home_folder.hpp>   // IWYU pragma: export
#include <looptap/plugin/files/names.hpp>         // IWYU pragma: export
#include <looptap/plugin/files/run_path.hpp>      // IWYU pragma: export
#include <looptap/plugin/files/window_files.hpp>  // IWYU pragma: export
