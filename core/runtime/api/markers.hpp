// The state behind each Marker of a run.
#pragma once

#include <looptap/run/span.hpp>
#include <map>
#include <mutex>

#include "record/recorder.hpp"

namespace looptap::runtime {

struct MarkerState {
  record::Recorder* recorder = nullptr;
  std::string name;
  std::atomic<const record::Label*> label{nullptr};
  std::uint8_t actions = 0;
  bool instant_on_start = false;
  bool instant_on_finish = false;

  std::atomic<bool> started{false};
  std::atomic<record::OpenSpan*> open{nullptr};
};

class Markers {
 public:
  explicit Markers(record::Recorder& recorder) : recorder_(recorder) {}

  MarkerState& find(std::string_view name, const MarkerOptions* options);

 private:
  record::Recorder& recorder_;
  std::mutex mutex_;
  std::map<std::string, MarkerState, std::less<>> markers_;
};

}  // namespace looptap::runtime
