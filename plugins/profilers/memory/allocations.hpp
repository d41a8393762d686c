// Single allocations: for the windows of a trace, and for the chart of one step.
#pragma once

#include <chrono>
#include <deque>
#include <looptap/plugin.hpp>
#include <looptap/plugin/traces/record_store.hpp>

#include "profilers/memory/snapshot.hpp"
#include "support/stacks/stacks.hpp"

namespace looptap::plugins {

inline std::int64_t monotonic_ns() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

struct Allocation {
  looptap_allocation event;  ///< its `holder` is null
  std::string device;
  const char* kind;
  std::span<const std::uintptr_t> stack;
};

inline std::vector<Allocation> take_allocations(const looptap_memory& memory, bool keeps_next) {
  const auto add = [](void* all, const looptap_allocation* event) {
    const looptap_holder& holder = *event->holder;
    static_cast<std::vector<Allocation>*>(all)
        ->emplace_back(Allocation{*event, holder.device, holder.kind, {holder.stack, holder.depth}})
        .event.holder = nullptr;
  };
  std::vector<Allocation> all;
  memory.take_allocations(keeps_next ? 1 : 0, add, &all);
  return all;
}

/// Rows of the seconds into a step, and the bytes of each kind. Of the moments that share a row,
/// the fullest stands for all.
using Chart = std::vector<std::pair<double, BytesByKind>>;
inline Chart chart_of(std::span<const Allocation> step, const std::string& device,
                      BytesByKind bytes) {
  constexpr std::size_t most_rows = 200;
  Chart rows;
  const std::size_t per_row = (step.size() / most_rows) + 1;
  std::size_t seen = 0;
  std::int64_t fullest = -1;
  for (const Allocation& each : step) {
    if (each.device != device) continue;
    bytes.at(index_of_kind(each.kind)) += each.event.bytes;
    if (seen++ % per_row == 0) {
      rows.emplace_back();
      fullest = -1;
    }
    if (each.event.allocated <= fullest) continue;
    fullest = each.event.allocated;
    rows.back() = {static_cast<double>(each.event.time_ns - step.front().event.time_ns) / 1e9,
                   bytes};
  }
  return rows;
}

/// Keeps the fullest moment of every few, which is enough to draw the counter of live bytes.
inline void thin_out(std::vector<Allocation>& step) {
  constexpr std::size_t most_points = 2000;
  const std::size_t per_point = (step.size() / most_points) + 1;
  std::size_t kept = 0;
  for (std::size_t i = 0; i < step.size(); ++i) {
    if (i % per_point == 0 || step[i].device != step[kept - 1].device) {
      std::swap(step[kept++], step[i]);
    } else if (step[i].event.allocated > step[kept - 1].event.allocated) {
      std::swap(step[kept - 1], step[i]);
    }
  }
  step.resize(kept);
}

/// For each, a counter of its device's live bytes, and an instant for the handlers that ask.
inline void add_as_records(const looptap_stacks& stacks, std::span<const Allocation> all,
                           const Window& window, bool with_instants, RecordStore& store) {
  std::map<const void*, std::string> lines;
  for (const auto& [event, device, kind, stack] : all) {
    if (event.time_ns < window.begin_ns || event.batch < window.first_batch) continue;
    const std::string counter = "memory/tensors/" + device;
    const Arg live{"allocated_bytes", event.allocated};
    store.add({LOOPTAP_COUNTER_RECORD, 0, counter.c_str(), "memory", event.time_ns, 0, 0,
               event.batch, window.loop_thread, "", &live, 1});
    if (!with_instants) continue;
    const auto [line, is_new] = lines.try_emplace(stack.data());
    if (const NamedStack named = is_new ? name_stack(stacks, stack) : NamedStack();
        !named.own.empty())
      line->second = source_line(named.own.back());
    const std::array<looptap_arg, 6> args{
        Arg{"bytes", event.bytes}, Arg{"address", static_cast<std::int64_t>(event.address)},
        Arg{"device", device},     Arg{"kind", kind},
        Arg{"line", line->second}, live};
    store.add({LOOPTAP_INSTANT_RECORD, LOOPTAP_RECORD_ALLOCATION,
               event.bytes > 0 ? "allocate" : "free", "memory", event.time_ns, 0, 0, event.batch,
               event.thread, "", args.data(), args.size()});
  }
}

}  // namespace looptap::plugins
