#include "torch/interpose/light_steps.hpp"

#include "torch/interpose/observers.hpp"

namespace looptap::interpose {
namespace {

/// For each layer: its observer of full steps, and that of light ones.
constinit std::array<std::array<std::atomic<const Observer*>, 2>, 3> registered{};

}  // namespace

void set_observer(Layer layer, const Observer* full, const Observer* light) {
  const auto index = static_cast<std::size_t>(layer);
  registered[index][0] = full;
  registered[index][1] = light;
  observers[index] = is_light() ? light : full;
}

void set_light(bridge::RunBridge* run) {
  if (run != nullptr) light_steps.batch = light_steps.first_batch = run->position().batch;
  light_steps.loop_thread = run != nullptr ? pthread_self() : 0;
  light_steps.run = run;
  light_steps.is_on = run != nullptr;
  for (std::size_t layer = 0; layer < observers.size(); ++layer) {
    if (const Observer* observer = registered[layer][run != nullptr ? 1 : 0])
      observers[layer] = observer;
  }
}

void turn_full() {
  if (!is_light()) return;
  wish_for_full_steps();
  if (light_steps.loop_thread != pthread_self()) return;
  if (bridge::RunBridge* run = light_steps.run) run->turn_full();
}

}  // namespace looptap::interpose
