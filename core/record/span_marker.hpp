// Lets another clock, a device's, time the same spans as the host's.
#pragma once

#include <cstdint>

#include "record/label.hpp"

namespace looptap::record {

/// Any thread.
class SpanMarker {
 public:
  /// Counts from 1. 0 stands for none.
  using Mark = std::uint64_t;

  /// A span begins or ends on the calling thread.
  virtual Mark mark() noexcept = 0;
  virtual void add_span(const Label* label, Mark begin, Mark end) noexcept = 0;

 protected:
  ~SpanMarker() = default;
};

}  // namespace looptap::record
