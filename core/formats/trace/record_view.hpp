#pragma once

#include <looptap/abi.h>

#include <span>

namespace looptap::formats {

/// Records as the C interface passes them.
inline looptap_records view_of(std::span<const looptap_record> records) {
  return {sizeof(looptap_records), sizeof(looptap_record), records.data(), records.size()};
}

}  // namespace looptap::formats
