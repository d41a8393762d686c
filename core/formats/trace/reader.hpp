// Parses Chrome trace JSON, compressed or not, one event at a time.
#pragma once

#include <filesystem>
#include <functional>
#include <looptap/plugin/traces/record_store.hpp>
#include <nlohmann/json.hpp>
#include <optional>
#include <span>

namespace looptap::formats {

struct ParsedEvent {
  std::string_view text;
  nlohmann::json json;
  std::int64_t base_ns;  // the file's base time, if that stands before its events; else 0
};

/// Calls `on_event` for each of `traceEvents`, and returns the file's other keys. Throws
/// std::runtime_error, with the path, if it is no trace.
nlohmann::json read_trace(const std::filesystem::path& file,
                          const std::function<void(const ParsedEvent&)>& on_event);

/// A time in microseconds, as nanoseconds.
std::int64_t nanoseconds(const nlohmann::json& microseconds);

/// A span, instant or counter event as a record in `store`'s storage, with its time counted from
/// the file's base. It is not added to the store. Nothing for other events.
std::optional<looptap_record> to_record(const nlohmann::json& event, RecordStore& store);

}  // namespace looptap::formats
