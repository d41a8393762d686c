#include "fuzzing.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    fuzzing::read_input({reinterpret_cast<const char*>(data), size});
  } catch (const std::exception&) {
    return 0;
  }
  return 0;
}
