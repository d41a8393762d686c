#include "runtime/host/flight_extension.hpp"

#include "base/failure_text.hpp"
#include "runtime/host/host_functions.hpp"
#include "runtime/windows/handler_worker.hpp"

namespace looptap::runtime {
namespace {

const char* keep_flight(const looptap_host* host, std::int64_t steps) {
  return base::failure_of([&] { services_of(host).flight.keep(steps); });
}

const char* visit_open_spans(const looptap_host* host, looptap_record_fn visit, void* user) {
  return base::failure_of([&] {
    // A handler gets them on its window's clock, so that they nest with the records that it has.
    const record::TickMap clock =
        HandlerWorker::window_clock().value_or(services_of(host).clock.map_at(record::now()));
    for (const record::Slice& slice : services_of(host).recorder.open_spans()) {
      for (const record::Raw& raw : slice.records) {
        const std::int64_t begin_ns = clock.to_ns(raw.begin);
        const looptap_record span{LOOPTAP_SPAN_RECORD,
                                  raw.tag.flags,
                                  raw.label->name.c_str(),
                                  raw.label->category.c_str(),
                                  begin_ns,
                                  clock.to_ns(raw.end) - begin_ns,
                                  0,
                                  raw.batch,
                                  slice.thread,
                                  slice.thread_name->name.c_str(),
                                  nullptr,
                                  0};
        visit(user, &span);
      }
    }
  });
}

const char* save_flight(const looptap_host* host, const char* reason, const char* message,
                        const char** path) {
  return base::failure_of(
      [&] { *path = base::keep_text(services_of(host).flight.save(reason, message)); });
}

}  // namespace

const looptap_flight& flight_table() {
  static constexpr looptap_flight table{
      sizeof(looptap_flight),
      keep_flight,
      [](const looptap_host* host, looptap_progress* progress) {
        services_of(host).flight.read_progress(*progress);
        if (progress->size > offsetof(looptap_progress, stalls))
          progress->stalls = services_of(host).journal.stalls();
      },
      visit_open_spans,
      save_flight,
      [](const looptap_host* host, const looptap_ending* ending) {
        return services_of(host).flight.note_ending(*ending) ? 1 : 0;
      },
      [](const looptap_host* host, int signal) {
        return services_of(host).flight.close_and_raise(signal) ? 1 : 0;
      }};
  return table;
}

}  // namespace looptap::runtime
