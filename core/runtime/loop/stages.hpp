// The span and the events of each kind of scope. The names are Composer's.
#pragma once

#include <array>
#include <looptap/run/scopes.hpp>
#include <optional>

#include "runtime/events/event_bus.hpp"

namespace looptap::runtime {

enum class Mode : std::uint8_t { train, eval, predict };

struct Stage {
  const record::Label* span = nullptr;
  EventBus::Topic* before = nullptr;  // each may be null
  EventBus::Topic* after = nullptr;
  EventBus::Topic* checkpoint = nullptr;
  /// Steps run inside it. It is timed even while nothing records, since a window may open later.
  bool holds_steps = false;
  std::optional<infer::Share> share{};  ///< what the time inside it counts as
};

class Stages {
 public:
  explicit Stages(EventBus& bus);

  const Stage& of(Phase phase, Mode mode = Mode::train) const {
    return phases_.at(static_cast<std::size_t>(mode)).at(static_cast<std::size_t>(phase));
  }
  const Stage& step(Mode mode) const { return steps_.at(static_cast<std::size_t>(mode)); }

  Stage epoch;
  Stage eval_within_fit;
  Stage eval_standalone;
  EventBus::Topic* step_aborted;

 private:
  static constexpr std::size_t phase_count = static_cast<std::size_t>(Phase::predict) + 1;
  std::array<std::array<Stage, phase_count>, 3> phases_;
  std::array<Stage, 3> steps_;
};

}  // namespace looptap::runtime
