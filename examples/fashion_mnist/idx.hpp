// The file format of MNIST and Fashion-MNIST.
#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

struct IdxArray {
  std::vector<std::int64_t> shape;
  std::vector<std::uint8_t> bytes;
};

/// Reads `file`, or else `file`.gz. Throws std::runtime_error.
IdxArray read_idx(std::filesystem::path file);
