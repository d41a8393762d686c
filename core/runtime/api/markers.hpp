// The state behind each Marker of a run.
#pragma once

#include <looptap/run/span.hpp>
#include <map>
#include <mutex>

#include "base/log.hpp"
#include "record/recorder.hpp"

namespace looptap::runtime {

struct MarkerState {
  record::Recorder* recorder = nullptr;
  std::string name;
  std::atomic<const record::Label*> label{nullptr};
  std::uint8_t actions = 0;
  bool instant_on_start = false;
  bool instant_on_finish = false;
  /// It stands for all the names past the limit, so its start() and finish() cannot be paired.
  bool is_overflow = false;

  std::atomic<bool> started{false};
  std::atomic<record::OpenSpan*> open{nullptr};
};

class Markers {
 public:
  Markers(record::Recorder& recorder, base::Log& log) : recorder_(recorder), log_(log) {}

  MarkerState& find(std::string_view name, const MarkerOptions* options);

 private:
  record::Recorder& recorder_;
  base::Log& log_;
  std::mutex mutex_;
  std::size_t name_bytes_ = 0;
  MarkerState overflow_;
  std::map<std::string, MarkerState, std::less<>> markers_;
};

}  // namespace looptap::runtime
