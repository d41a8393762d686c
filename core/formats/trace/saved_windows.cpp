#include "formats/trace/saved_windows.hpp"

#include <algorithm>
#include <looptap/plugin/records.hpp>
#include <map>

#include "formats/trace/reader.hpp"

namespace looptap::formats {
namespace {

using nlohmann::json;

Position read_position(const json& args) {
  Position at;
  at.epoch = args.at("epoch");
  at.batch = args.at("batch");
  at.batch_in_epoch = args.at("batch_in_epoch");
  at.sample = args.at("sample");
  at.sample_in_epoch = args.at("sample_in_epoch");
  at.token = args.at("token");
  at.token_in_epoch = args.at("token_in_epoch");
  at.total_wct = args.at("total_wct");
  at.epoch_wct = args.at("epoch_wct");
  at.batch_wct = args.at("batch_wct");
  return at;
}

class WindowBuilder {
 public:
  void add(const json& event) {
    const std::string phase = event.value("ph", "");
    if (phase == "M" && event.value("name", "") == "thread_name") {
      thread_names_[event.at("tid")] = event.at("args").at("name");
    } else if (phase == "e") {
      looptap_record& span = store_.records().at(unfinished_.at(event.at("id2").dump()));
      span.duration_ns = nanoseconds(event.at("ts")) - span.begin_ns;
    } else if (const std::optional<looptap_record> record = to_record(event, store_)) {
      if (phase == "b") unfinished_[event.at("id2").dump()] = store_.records().size();
      store_.records().push_back(*record);
    }
  }

  void finish(const json& event, std::int64_t base_ns, const OnWindow& on_window) {
    const json& args = event.at("args");
    const Position position = read_position(args);
    const std::string reason = args.at("reason");
    const Window window{.size = sizeof(Window),
                        .index = args.at("index"),
                        .loop_thread = event.at("tid"),
                        .first_batch = args.at("first_batch"),
                        .begin_ns = base_ns + nanoseconds(args.at("begin")),
                        .position = &position,
                        .end_ns = base_ns + nanoseconds(args.at("end")),
                        .warmup_steps = args.at("warmup_steps"),
                        .active_steps = args.at("active_steps"),
                        .dropped = args.at("dropped"),
                        .reason = reason.c_str()};
    sort_and_set_self_times(store_.records());
    charge_to_steps(window);
    for (looptap_record& record : store_.records()) {
      record.begin_ns += base_ns;
      record.thread_name = thread_names_[record.thread].c_str();
    }
    on_window({event.at("pid"), window, store_.records()});
  }

 private:
  /// The file says which step a record belongs to only through its time.
  void charge_to_steps(const Window& window) {
    std::vector<looptap_record> steps;
    for (looptap_record& record : store_.records()) {
      const Record view(record);
      const std::optional<double> batch = view.args().number("batch");
      if (view.name() != "event/batch" || !batch) continue;
      record.flags |= LOOPTAP_RECORD_STEP;
      record.batch = static_cast<std::int64_t>(*batch);
      steps.push_back(record);
    }
    std::ranges::sort(steps, {}, &looptap_record::begin_ns);
    for (looptap_record& record : store_.records()) {
      record.batch = window.first_batch;
      if (steps.empty()) continue;
      auto step = std::ranges::lower_bound(steps, record.begin_ns, {},
                                           [](const auto& s) { return Record(s).end_ns(); });
      if (step == steps.end() || (step != steps.begin() && follows_step(record))) --step;
      // A device may be running an earlier step than the host.
      if (const auto batch =
              Record(record).is_device() ? Record(record).args().number("batch") : std::nullopt) {
        const auto own = std::ranges::lower_bound(
            steps, *batch, {}, [](const auto& s) { return static_cast<double>(s.batch); });
        if (own != steps.end()) step = own;
      }
      record.batch = step->batch;
      record.flags |= step->flags & LOOPTAP_RECORD_WARMUP;
    }
  }

  static bool follows_step(const looptap_record& record) {
    const std::string_view category = record.category;
    return category.starts_with("batch_end,") || category.starts_with("batch_checkpoint,");
  }

  RecordStore store_;
  std::map<std::int64_t, std::string> thread_names_;
  std::map<std::string, std::size_t> unfinished_;
};

}  // namespace

void read_windows(const std::filesystem::path& trace, const OnWindow& on_window) {
  std::optional<WindowBuilder> builder(std::in_place);
  bool any = false;
  read_trace(trace, [&](const ParsedEvent& parsed) {
    const json& event = parsed.json;
    if (event.value("ph", "") != "M" || event.value("name", "") != "looptap_window") {
      builder->add(event);
      return;
    }
    builder->finish(event, parsed.base_ns, on_window);
    builder.emplace();
    any = true;
  });
  if (!any) throw std::runtime_error(trace.string() + ": it is not a trace that looptap wrote");
}

}  // namespace looptap::formats
