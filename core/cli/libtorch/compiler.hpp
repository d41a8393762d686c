// The machine's C++ compiler.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace looptap::cli {

struct Compiler {
  std::vector<std::string> command;
  std::string version;  // the first line that --version prints
};

/// $CXX if it is set; else the first of c++, g++ and clang++ on the PATH.
std::optional<Compiler> find_compiler();
/// Why it cannot compile looptap's sources, and what to do; or "".
std::string compiler_problem(const std::optional<Compiler>& compiler);

}  // namespace looptap::cli
