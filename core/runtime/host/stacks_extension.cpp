#include "runtime/host/stacks_extension.hpp"

#include <pthread.h>

#include "base/failure_text.hpp"
#include "runtime/host/host_functions.hpp"
#include "stacks/capture.hpp"
#include "stacks/frames.hpp"
#include "stacks/other_threads.hpp"

namespace looptap::runtime {
namespace {

void prepare_stacks() {
  base::failure_of([] {
    stacks::prepare_thread();
    stacks::refresh_libraries();
  });
}

std::size_t capture_stack(const void* signal_context, std::uintptr_t* addresses, std::size_t most) {
  return stacks::capture({addresses, most}, signal_context);
}

const char* name_frames(const std::uintptr_t* addresses, std::size_t count, looptap_frame_fn visit,
                        void* user) {
  return base::failure_of([&] {
    stacks::name_addresses({addresses, count});
    for (const stacks::Address address : std::span(addresses, count)) {
      for (const stacks::Frame& each : *stacks::frames_at(address)) {
        const looptap_frame frame = each.abi();
        visit(user, &frame);
      }
    }
  });
}

void read_activity(const looptap_host* host, looptap_activity* activity) {
  const PluginContext& context = context_of(host);
  activity->share = infer::name_of(context.services.time_split.current());
  activity->share_of_operator = infer::name_of(context.services.time_split.current_operator());
  activity->batch = context.services.position.batch;
  activity->time_ns = context.lane != nullptr ? context.lane->now_ns() : 0;
}

const char* capture_other_thread(std::int64_t thread, std::uintptr_t* addresses, std::size_t most,
                                 looptap_thread_state* state) {
  return base::failure_of([&] {
    const stacks::ThreadStack stack =
        stacks::capture_thread(static_cast<pid_t>(thread), {addresses, most});
    state->depth = stack.depth;
    state->is_waiting = stack.is_waiting ? 1 : 0;
    pthread_mutex_t mutex{};
    // 2 is the futex of a mutex that is locked, and that others wait for.
    const bool is_locked =
        stacks::read_safely(stack.futex, &mutex, sizeof(mutex)) == sizeof(mutex) &&
        mutex.__data.__lock == 2;
    state->mutex_owner = is_locked ? mutex.__data.__owner : 0;
    if (state->size > offsetof(looptap_thread_state, waits_for_thread))
      state->waits_for_thread = stack.futex != 0 ? 1 : 0;
  });
}

}  // namespace

const looptap_stacks& stacks_table() {
  static constexpr looptap_stacks table{sizeof(looptap_stacks), prepare_stacks,
                                        capture_stack,          name_frames,
                                        read_activity,          capture_other_thread};
  return table;
}

}  // namespace looptap::runtime
