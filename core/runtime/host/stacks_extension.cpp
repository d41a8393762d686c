#include "runtime/host/stacks_extension.hpp"

#include "base/failure_text.hpp"
#include "runtime/host/host_functions.hpp"
#include "stacks/capture.hpp"
#include "stacks/frames.hpp"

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
        const looptap_frame frame{sizeof(looptap_frame),
                                  each.is_programs ? 1U : 0U,
                                  each.function.c_str(),
                                  each.file.c_str(),
                                  each.line,
                                  each.library.c_str()};
        visit(user, &frame);
      }
    }
  });
}

void read_activity(const looptap_host* host, looptap_activity* activity) {
  const PluginContext& context = context_of(host);
  activity->share = infer::name_of(context.services.time_split.current());
  activity->batch = context.services.position.batch;
  activity->time_ns = context.lane != nullptr ? context.lane->now_ns() : 0;
}

}  // namespace

const looptap_stacks& stacks_table() {
  static constexpr looptap_stacks table{sizeof(looptap_stacks), prepare_stacks, capture_stack,
                                        name_frames, read_activity};
  return table;
}

}  // namespace looptap::runtime
