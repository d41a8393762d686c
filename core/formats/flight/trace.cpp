#include "formats/flight/trace.hpp"

#include <looptap/plugin/files/atomic_file.hpp>
#include <set>
#include <span>

#include "support/traces/flight_traces.hpp"

namespace looptap::formats {
namespace {

std::span<const Flight::Steps> steps_to_keep(const Flight& flight) {
  std::span<const Flight::Steps> steps = flight.steps();
  if (flight.has_lost_start() && !steps.empty()) steps = steps.subspan(1);  // it may not be whole
  return steps.last(std::min<std::size_t>(steps.size(), flight.head().steps_to_keep));
}

/// The end of the last step that is left out.
std::int64_t start_of(const Flight& flight, std::span<const Flight::Steps> kept) {
  const std::size_t left_out = flight.steps().size() - kept.size();
  return left_out > 0 ? flight.steps()[left_out - 1].end_ns : 0;
}

void add_records(const Flight& flight, std::span<const Flight::Steps> steps, RecordStore& store) {
  const std::int64_t loop = flight.progress().loop_thread;
  const std::int64_t start_ns = start_of(flight, steps);
  std::set<std::int64_t> traced;
  for (const looptap_record& record : flight.records()) {
    if (record.begin_ns < start_ns || holds_steps(Record(record))) continue;
    store.add(record);
    if (Record(record).is_step()) traced.insert(record.batch);
  }
  bool has_open_step = false;
  for (const looptap_record& span : flight.open_spans()) {
    if (holds_steps(Record(span))) continue;
    store.add(as_unfinished(span));
    has_open_step = has_open_step || Record(span).name() == "event/batch";
  }
  // No schedule recorded these steps, so only their times are known.
  for (const Flight::Steps& step : steps) {
    const std::array<looptap_arg, 2> args{Arg{"batch", step.first}, Arg{"untraced", true}};
    if (traced.contains(step.first)) continue;
    store.add({LOOPTAP_SPAN_RECORD, LOOPTAP_RECORD_STEP, "event/batch", "", step.begin_ns,
               step.end_ns - step.begin_ns, 0, step.first, loop, "", args.data(), args.size()});
  }
  const std::int64_t step = step_of(flight.progress());
  const bool has_ended = !steps.empty() && steps.back().first == step;
  if (has_open_step || has_ended || !is_in_step(flight.progress())) return;
  const std::int64_t begin_ns = flight.to_ns(flight.progress().step_begin);
  store.add(as_unfinished({LOOPTAP_SPAN_RECORD, LOOPTAP_RECORD_CLIPPED, "event/batch", "", begin_ns,
                           flight.end_ns() - begin_ns, 0, step, loop, "", nullptr, 0}));
}

}  // namespace

std::filesystem::path write_flight_trace(const Flight& flight,
                                         const std::filesystem::path& run_folder,
                                         const std::string& reason, const std::string& message) {
  const flight::Head& head = flight.head();
  const std::string name = flight.run_name();
  RunInfo run{};
  run.name = name.c_str();
  run.start_ns = head.start_ns;
  run.rank = head.rank;
  run.local_rank = head.local_rank;
  run.node_rank = head.node_rank;
  run.world_size = head.world_size;
  run.clock_offset_ns = head.clock_offset_ns;
  run.clock_error_ns = head.clock_error_ns;
  RecordStore store;
  add_records(flight, steps_to_keep(flight), store);
  FlightTrace trace(run_folder / "flight", run, flight.progress().loop_thread,
                    {reason, message, step_of(flight.progress())});
  trace.add(store.records());
  return trace.publish();
}

}  // namespace looptap::formats
