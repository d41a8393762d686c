// Pairs a span that was timed on a device with the same span on the host.
#pragma once

#include <looptap/plugin/records.hpp>

namespace looptap {

/// Its name without "device/".
inline std::string_view host_name(const Record& span) {
  return span.name().substr(span.is_device() ? span.name().find('/') + 1 : 0);
}

inline bool is_module(const Record& span) {
  return span.category() == (span.is_device() ? "device,module" : "module");
}

}  // namespace looptap
