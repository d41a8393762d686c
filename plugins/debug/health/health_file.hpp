// What the health plugin records, and writes to health.json. docs/formats.md describes it.
#pragma once

#include <algorithm>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace looptap::plugins {

/// "encoder.2" for "encoder.2.weight". Any other parameter stands for itself.
inline std::string module_of(const std::string& parameter) {
  const bool is_usual = parameter.ends_with(".weight") || parameter.ends_with(".bias");
  return is_usual ? parameter.substr(0, parameter.rfind('.')) : parameter;
}

/// A size is the greatest magnitude among a tensor's elements.
struct ParameterHealth {
  static constexpr std::size_t recent_samples = 8;

  std::string name;
  std::string optimizer;  // empty if the program updates it by hand
  std::int64_t dimensions = 0;
  std::int64_t units = 0;  // along its first dimension
  bool is_shard = false;
  std::int64_t first_step = 0;
  std::int64_t updates = 0;
  std::int64_t updates_with_gradient = 0;
  double size = 0;  // of its values, at the first sample

  // Of the samples of its gradient.
  std::vector<double> recent_sizes{};
  double first_size = 0;  // the greatest of the first three
  double peak_size = 0;
  std::int64_t peak_step = 0;
  std::int64_t last_step = 0;
  std::int64_t last_nonzero_step = -1;
  /// Units whose gradient was zero in all recent samples, and whose outputs the next layer saw as
  /// 0.
  std::int64_t dead_units = 0;
  std::int64_t dead_by_step = 0;    // the first sample in which most of them were
  std::int64_t denormal_units = 0;  // whose gradient had no larger values, in the last sample

  bool is_weight() const { return dimensions >= 2; }
  bool is_sampled() const { return recent_sizes.size() >= recent_samples; }
  double recent_size() const {
    return recent_sizes.empty() ? 0 : *std::ranges::max_element(recent_sizes);
  }
  std::string module() const { return module_of(name); }
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(ParameterHealth, name, optimizer, dimensions, units,
                                                is_shard, first_step, updates,
                                                updates_with_gradient, size, recent_sizes,
                                                first_size, peak_size, peak_step, last_step,
                                                last_nonzero_step, dead_units, dead_by_step,
                                                denormal_units)

/// Since the first step ended. It leaves out looptap's own threads.
struct CoreUse {
  double seconds = 0;
  double loop_waiting_seconds = 0;  // that the loop's thread was ready, but had no core
  std::int64_t busy_threads = 0;    // that ran, or were ready to, for a fifth of the time
  double cores = 0;                 // that it may run on
  double quota_cores = 0;           // 0 without a cgroup's limit
  double throttled_seconds = 0;
  // Of the whole process. Files of releases before 0.4 lack these two.
  double kernel_seconds = 0;
  std::int64_t page_faults = 0;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(CoreUse, seconds, loop_waiting_seconds,
                                                busy_threads, cores, quota_cores, throttled_seconds,
                                                kernel_seconds, page_faults)

/// The updates that a GradScaler has left out.
struct SkippedUpdates {
  std::int64_t count = 0;
  std::int64_t steps = 0;  // of the run so far
  // Of the longest run of one optimizer's.
  std::int64_t in_a_row = 0;
  std::int64_t first_step = 0;
  std::int64_t last_step = 0;
  bool is_ongoing = false;
  bool is_from_start = false;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SkippedUpdates, count, steps, in_a_row, first_step, last_step,
                                   is_ongoing, is_from_start)

struct Health {
  std::vector<ParameterHealth> parameters;  // in the optimizers' order
  CoreUse cpu;
  SkippedUpdates skipped{};
};
// Files of release 0.2 lack `skipped`.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Health, parameters, cpu, skipped)

}  // namespace looptap::plugins
