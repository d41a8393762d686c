// libFuzzer's entry, for inputs that the product reads from files in the working directory.
#pragma once

#include <cstdint>
#include <fstream>
#include <string>

namespace fuzzing {

/// Each program defines it. Throwing is a refusal, which is fine; a crash or a hang is not.
void read_input(const std::string& bytes);

inline void write_file(const std::string& path, std::string_view bytes) {
  std::ofstream(path, std::ios::binary) << bytes;
}

}  // namespace fuzzing
