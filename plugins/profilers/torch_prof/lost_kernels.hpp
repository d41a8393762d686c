// If CUPTI is refused or its buffer is full, Kineto does not record the GPU, and says so only in
// its own log.
#pragma once

#include <algorithm>
#include <looptap/plugin/records.hpp>
#include <optional>
#include <span>

namespace looptap::plugins {

inline bool has_kernels(std::span<const looptap_record> records) {
  return std::ranges::any_of(
      records, [](const looptap_record& it) { return Record(it).category() == "kernel"; });
}

/// The first step that has operators but no call of CUDA, if the earlier ones have such calls and
/// no later one has.
inline std::optional<std::int64_t> first_step_without_kernels(
    std::span<const looptap_record> records) {
  std::int64_t last_with_calls = -1;
  std::int64_t last_with_operators = -1;
  for (const looptap_record& raw : records) {
    const Record record(raw);
    if (record.category() == "cuda_runtime")
      last_with_calls = std::max(last_with_calls, record.batch());
    if (record.category() == "cpu_op")
      last_with_operators = std::max(last_with_operators, record.batch());
  }
  if (last_with_calls < 0 || last_with_calls >= last_with_operators) return std::nullopt;
  return last_with_calls + 1;
}

}  // namespace looptap::plugins
