#include "formats/trace/reader.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <looptap/plugin/traces/writer.hpp>

#include "formats/trace/scanner.hpp"
#include "secrets/redact.hpp"
#include "support/text/shallow_json.hpp"

namespace looptap::formats {
namespace {

using nlohmann::json;

/// Kineto's categories for work done by LibTorch or a device.
constexpr std::array<std::string_view, 7> operator_categories = {
    "cpu_op",     "user_annotation", "kernel",     "gpu_memcpy",
    "gpu_memset", "cuda_runtime",    "cuda_driver"};

looptap_value to_value(const json& given, RecordStore& store) {
  looptap_value value{};
  if (given.is_boolean()) {
    value.type = LOOPTAP_BOOL;
    value.integer = given.get<bool>() ? 1 : 0;
  } else if (given.is_number_integer()) {
    value.type = LOOPTAP_INT;
    value.integer = given.get<std::int64_t>();
  } else if (given.is_number()) {
    value.type = LOOPTAP_FLOAT;
    value.number = given.get<double>();
  } else if (given.is_array()) {
    const std::span<looptap_value> items(store.allocate<looptap_value>(given.size()), given.size());
    for (std::size_t i = 0; i < items.size(); ++i) items[i] = to_value(given[i], store);
    value.type = LOOPTAP_LIST;
    value.count = static_cast<std::uint32_t>(items.size());
    value.items = items.data();
  } else if (!given.is_null()) {
    value.type = LOOPTAP_TEXT;
    value.text = store.keep(given.is_string() ? given.get<std::string>() : given.dump());
  }
  return value;
}

void read_args(const json& event, looptap_record& record, RecordStore& store) {
  const auto given = event.find("args");
  if (given == event.end() || !given->is_object() || given->empty()) return;
  const std::span<looptap_arg> args(store.allocate<looptap_arg>(given->size()), given->size());
  for (const auto& [key, value] : given->items()) {
    if (key == "warmup" && value == true) {
      record.flags |= LOOPTAP_RECORD_WARMUP;
    } else if (key == "clipped" && value == true) {
      record.flags |= LOOPTAP_RECORD_CLIPPED;
    } else {
      args[record.arg_count++] = {store.keep(key), to_value(value, store)};
    }
  }
  record.args = args.data();
}

}  // namespace

json read_trace(const std::filesystem::path& file,
                const std::function<void(const ParsedEvent&)>& on_event) {
  try {
    TraceScanner scanner(file);
    const std::string before = scanner.surroundings();
    if (integer_after(before, "\"looptapFormatVersion\"") > detail::trace_format_version)
      throw std::runtime_error("a newer looptap wrote it");
    const std::int64_t base_ns = integer_after(before, "\"baseTimeNanoseconds\"").value_or(0);
    while (const std::optional<ScannedEvent> event = scanner.next()) {
      // LibTorch and earlier releases write names as they are.
      const std::string text = secrets::redact_json(event->text);
      on_event({text, parse_shallow_json(text), base_ns});
    }
    json header = parse_shallow_json(
        secrets::redact_json(before + "[]" + scanner.surroundings().substr(before.size())));
    if (!header.is_object() || header.erase("traceEvents") == 0)
      throw std::runtime_error("it has no \"traceEvents\"");
    return header;
  } catch (const std::exception& error) {
    throw std::runtime_error(file.string() + ": not a readable trace: " + error.what());
  }
}

std::int64_t nanoseconds(const json& microseconds) {
  constexpr double limit = 2e18;  // so that a base, a time and a duration add up without overflow
  return std::llround(std::clamp(microseconds.get<double>() * 1000, -limit, limit));
}

std::optional<looptap_record> to_record(const json& event, RecordStore& store) {
  const std::string phase = event.value("ph", "");
  const auto thread = event.find("tid");
  if (thread == event.end() || !thread->is_number_integer()) return std::nullopt;

  looptap_record record{};
  const std::string category = event.value("cat", "");
  if (phase == "X" || phase == "b") {
    record.kind = LOOPTAP_SPAN_RECORD;
    if (phase == "b") record.flags |= LOOPTAP_RECORD_OVERLAPPING;
    if (phase == "X") record.duration_ns = nanoseconds(event.at("dur"));
  } else if (phase == "i") {
    record.kind = LOOPTAP_INSTANT_RECORD;
  } else if (phase == "C") {
    record.kind = category == "metric" ? LOOPTAP_METRIC_RECORD : LOOPTAP_COUNTER_RECORD;
  } else {
    return std::nullopt;
  }
  if (std::ranges::find(operator_categories, category) != operator_categories.end()) {
    record.flags |= LOOPTAP_RECORD_OPERATOR;
  }
  if (category == "device" || category.starts_with("device,"))
    record.flags |= LOOPTAP_RECORD_DEVICE;
  record.name = store.keep(event.value("name", ""));
  record.category = store.keep(category);
  record.thread = thread->get<std::int64_t>();
  record.thread_name = "";
  record.begin_ns = nanoseconds(event.at("ts"));
  read_args(event, record, store);
  return record;
}

}  // namespace looptap::formats
