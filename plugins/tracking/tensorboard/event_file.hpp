// TensorBoard's event files. Their five small messages are encoded by hand, so that no program has
// a second protobuf loaded beside LibTorch's.
#pragma once

#include <cstdint>
#include <string>

#include "tracking/tensorboard/histogram.hpp"

namespace looptap::plugins {

struct EventTime {
  double unix_seconds;
  std::int64_t step;
};

// Each appends one record.
void append_file_version(std::string& out, EventTime time);
/// Tells a reader to drop what it has from this step on.
void append_start(std::string& out, EventTime time);
void append_scalar(std::string& out, EventTime time, std::string_view tag, double value);
void append_histogram(std::string& out, EventTime time, std::string_view tag,
                      const Histogram& histogram);

}  // namespace looptap::plugins
