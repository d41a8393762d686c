// Checks the CRCs in a zip file, which LibTorch's reader skips.
#pragma once

#include <filesystem>
#include <looptap/run/error.hpp>
#include <string>

namespace looptap::formats {

/// What is wrong with the file, or "". It passes over compressed records, and ones without a CRC,
/// which torch.save can be told to leave out. Throws std::system_error if the file cannot be read.
LOOPTAP_API std::string find_zip_damage(const std::filesystem::path& file);

}  // namespace looptap::formats
