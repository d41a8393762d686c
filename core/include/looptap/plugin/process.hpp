#pragma once

#include <string>
#include <vector>

namespace looptap::formats {

struct Finished {
  bool succeeded;
  std::string output;
  std::string errors;
};

/// Runs a program from the PATH, with no shell. `variables` are added, as "NAME=value".
Finished run_program(std::vector<std::string> command, std::vector<std::string> variables,
                     std::string_view input);

}  // namespace looptap::formats
