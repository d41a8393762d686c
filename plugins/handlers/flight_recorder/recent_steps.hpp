// The records of the last steps, within a number of steps and of bytes.
#pragma once

#include <looptap/plugin.hpp>
#include <looptap/plugin/traces/record_store.hpp>
#include <map>

namespace looptap::plugins {

class RecentSteps {
 public:
  struct Step {
    RecordStore records;
    std::int64_t dropped = 0;
  };

  RecentSteps(std::size_t most_steps, std::size_t most_bytes)
      : most_steps_(most_steps), most_bytes_(most_bytes) {}

  /// Steps before `needed_from` may be dropped to make room. If that is not enough, the record is
  /// dropped.
  void add(const Record& record, std::int64_t needed_from) {
    if (record.batch() < forgotten_below_) return;
    while (bytes_ >= most_bytes_ && !steps_.empty() && steps_.begin()->first < needed_from)
      forget_oldest();
    if (record.batch() < forgotten_below_) return;
    const auto [entry, is_new] = steps_.try_emplace(record.batch());
    Step& step = entry->second;
    if (is_new) bytes_ += bytes_of_a_step;
    if (bytes_ >= most_bytes_ && !record.is_step()) {
      ++step.dropped;
      return;
    }
    bytes_ -= step.records.bytes();
    step.records.add(record.abi());
    bytes_ += step.records.bytes();
  }

  /// Keeps the last steps up to this one, and all after it.
  void trim(std::int64_t last) {
    while (!steps_.empty() &&
           last - steps_.begin()->first >= static_cast<std::int64_t>(most_steps_))
      forget_oldest();
  }
  /// Call it when the run has gone back to an earlier step.
  void clear() { *this = {most_steps_, most_bytes_}; }

  const std::map<std::int64_t, Step>& steps() const { return steps_; }

 private:
  static constexpr std::size_t bytes_of_a_step = 2048;  // beside its records

  void forget_oldest() {
    bytes_ -= bytes_of_a_step + steps_.begin()->second.records.bytes();
    forgotten_below_ = steps_.begin()->first + 1;
    steps_.erase(steps_.begin());
  }

  std::size_t most_steps_;
  std::size_t most_bytes_;
  std::map<std::int64_t, Step> steps_;
  std::size_t bytes_ = 0;
  std::int64_t forgotten_below_ = 0;
};

}  // namespace looptap::plugins
