#include "profilers/torch_prof/operator_trace.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <looptap/plugin/json.hpp>
#include <utility>

#include "profilers/torch_prof/fit.hpp"

namespace looptap::plugins {
namespace {

using nlohmann::json;

/// Device streams get thread ids from here up, above any that Linux gives out.
constexpr std::int64_t first_stream_thread = 1 << 24;
constexpr std::int64_t streams_per_device = 1 << 16;

bool is_shape(std::string_view arg) {
  return arg.starts_with("Input ") || arg == "Concrete Inputs";
}

bool is_bookkeeping(std::string_view arg) {
  return arg == "Ev Idx" || arg == "External id" || arg == "Record function id" ||
         arg == "Fwd thread id" || arg == "Sequence number";
}

std::int64_t int_arg(const looptap_record& record, const char* name) {
  return static_cast<std::int64_t>(Record(record).args().number(name).value_or(-1));
}

template <class Predicate>
std::vector<looptap_arg> args_without(const looptap_record& record, const Predicate& unwanted) {
  std::vector<looptap_arg> args(record.args, record.args + record.arg_count);
  std::erase_if(args, [&](const looptap_arg& arg) { return unwanted(arg.name); });
  return args;
}

void set_args(looptap_record& record, std::span<const looptap_arg> args, RecordStore& store) {
  record.args = store.keep(args.data(), args.size());
  record.arg_count = args.size();
}

}  // namespace

OperatorTrace::OperatorTrace(Host host, const Capture& capture, std::vector<looptap_record>& spans,
                             OperatorDetail detail, const std::filesystem::path& scratch)
    : spans_(spans), started_(capture.started), stopped_(capture.stopped) {
  std::ranges::sort(spans, comes_before);
  for (const looptap_record& span : spans) {
    if (Record(span).is_step()) steps_.push_back(&span);
  }
  const OperatorProfile::Flops flops = capture.result.save(scratch);
  header_ =
      json::parse(read_events(host, scratch, [this](const TraceEvent& event) { take(event); }));
  kineto_base_ns_ = header_.value("baseTimeNanoseconds", std::int64_t{0});
  place(flops, detail);
}

void OperatorTrace::take(const TraceEvent& event) {
  if (event.process < 0) return;  // Kineto's notes on itself
  const std::string_view category = event.record != nullptr ? event.record->category : "";
  const bool on_device = category == "kernel" || category.starts_with("gpu_");
  const bool on_host = event.record != nullptr && !on_device && event.process == getpid();
  if (!on_host) {
    json other = json::parse(event.json);
    if (other.value("ph", "") != "M" || event.process != getpid())
      others_.push_back(std::move(other));
  }
  if (event.record == nullptr || (!on_host && !Record(*event.record).is_operator())) return;

  looptap_record& record = store_.add(*event.record);
  if (on_host) {
    record.thread_name = "LibTorch worker";
  } else {
    record.thread_name = store_.keep(fmt::format("GPU {} stream {}", event.process, record.thread));
    record.thread = first_stream_thread + (event.process * streams_per_device) +
                    (record.thread % streams_per_device);
  }
}

std::int64_t OperatorTrace::to_window_clock(std::int64_t file_ns) const {
  const auto rate =
      static_cast<double>(stopped_.window_ns - started_.window_ns) /
      static_cast<double>(std::max<std::int64_t>(stopped_.unix_ns - started_.unix_ns, 1));
  const auto since = static_cast<double>(kineto_base_ns_ + file_ns - started_.unix_ns);
  return std::clamp(started_.window_ns + static_cast<std::int64_t>(since * rate),
                    started_.window_ns, stopped_.window_ns);
}

std::int64_t OperatorTrace::batch_at(std::int64_t time_ns) const {
  // What follows a step is charged to the next.
  const auto step = std::ranges::lower_bound(
      steps_, time_ns, {}, [](const looptap_record* s) { return s->begin_ns + s->duration_ns; });
  if (step != steps_.end()) return (*step)->batch;
  return steps_.empty() ? 0 : steps_.back()->batch;
}

void OperatorTrace::place(const std::unordered_map<std::int64_t, std::int64_t>& flops,
                          OperatorDetail detail) {
  std::vector<looptap_record>& records = store_.records();
  std::ranges::stable_sort(records, comes_before);
  std::vector<looptap_record*> operators;
  std::vector<std::int64_t> file_times;
  for (looptap_record& record : records) {
    if (nests(record)) {
      operators.push_back(&record);
      file_times.push_back(record.begin_ns);
    }
    const std::int64_t end_ns = to_window_clock(record.begin_ns + record.duration_ns);
    record.begin_ns = to_window_clock(record.begin_ns);
    record.duration_ns = std::max<std::int64_t>(end_ns - record.begin_ns, 0);
    record.batch = batch_at(record.begin_ns);
  }
  auto file_time = file_times.begin();
  fit_operators(operators, spans_, [&](looptap_record& op, auto stack) {
    moved_.try_emplace({op.thread, *file_time++}, op.begin_ns);
    annotate(op, stack, flops, detail);
  });
  sort_and_set_self_times(records);
}

void OperatorTrace::annotate(looptap_record& op, std::span<const looptap_record* const> stack,
                             const std::unordered_map<std::int64_t, std::int64_t>& flops,
                             OperatorDetail detail) {
  if (!stack.empty()) {
    op.batch = stack.back()->batch;
    op.thread_name = stack.back()->thread_name;
  }
  auto args = args_without(op, [&](const char* name) { return !detail.shapes && is_shape(name); });
  const auto count = flops.find(int_arg(op, "External id"));
  if (count != flops.end() && std::string_view(op.category) == "cpu_op") {
    args.push_back(Arg("flops", count->second));
  }
  std::string names;
  if (detail.stack) {
    for (const looptap_record* span : stack)
      names += (names.empty() ? "" : ";") + std::string(span->name);
    args.push_back(Arg("Call stack", names));
  }
  set_args(op, args, store_);
}

void OperatorTrace::write(TraceIdentity identity, const Window& window,
                          const std::function<void(std::string_view)>& out) const {
  identity.pid = getpid();  // low numbers are the devices'
  const std::int64_t base_ns = identity.base_ns;
  TraceWriter writer(std::move(identity));
  std::string text;
  const auto flush_if_large = [&] {
    if (text.size() > (1 << 17)) out(std::exchange(text, {}));
  };

  std::string kineto_keys;
  for (const auto& [key, value] : header_.items()) {
    if (key == "distributedInfo" || key == "baseTimeNanoseconds" || key == "traceName") continue;
    kineto_keys += json(key).dump() + ":" + value.dump() + ",";
  }
  writer.header(text, kineto_keys);
  writer.begin_window(text, window);

  for (looptap_record span : spans_) {
    if (Record(span).is_warmup() || Record(span).is_clipped()) continue;
    // The name by which PyTorch's tools find the steps.
    const std::string step_name = fmt::format("ProfilerStep#{}", span.batch);
    if (Record(span).is_step()) span.name = step_name.c_str();
    span.category = "user_annotation";
    writer.record(text, span);
    flush_if_large();
  }
  for (const looptap_record& record : store_.records()) {
    if (record.thread < first_stream_thread) writer.record(text, record);
    flush_if_large();
  }
  for (json event : others_) {
    const std::int64_t file_ns = std::llround(event.value("ts", 0.0) * 1000);
    std::int64_t time_ns = to_window_clock(file_ns);
    if (const json thread = event.value("tid", json()); thread.is_number_integer()) {
      const auto moved = moved_.find({thread, file_ns});
      if (moved != moved_.end()) time_ns = moved->second;
    }
    event.erase("ts");
    text += ",\n" + event.dump();
    text.back() = ',';
    text += "\"ts\":";
    detail::append_microseconds(text, time_ns - base_ns);
    text += '}';
    flush_if_large();
  }
  writer.end_window(text, window);
  TraceWriter::footer(text, window.dropped);
  out(text);
}

std::vector<looptap_record> OperatorTrace::records_for_handlers() {
  std::vector<looptap_record> records;
  for (looptap_record record : store_.records()) {
    if (record.kind == LOOPTAP_SPAN_RECORD) {
      set_args(record, args_without(record, is_bookkeeping), store_);
    } else if (std::string_view(record.name) == "[memory]") {
      const bool on_cpu = int_arg(record, "Device Type") == 0;
      const std::array<looptap_arg, 1> allocated{
          Arg("allocated_bytes", int_arg(record, "Total Allocated"))};
      record.kind = LOOPTAP_COUNTER_RECORD;
      record.name =
          store_.keep(on_cpu ? "memory/torch/cpu"
                             : fmt::format("memory/torch/gpu{}", int_arg(record, "Device Id")));
      record.category = "memory";
      set_args(record, allocated, store_);
    }
    records.push_back(record);
  }
  return records;
}

}  // namespace looptap::plugins
