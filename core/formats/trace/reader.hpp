// Parses Chrome trace JSON, compressed or not, one event at a time.
#pragma once

#include <filesystem>
#include <functional>
#include <nlohmann/json.hpp>
#include <optional>

#include <looptap/plugin/traces/record_store.hpp>

namespace looptap::formats {

/// Calls `on_event` for each of `traceEvents`, with the base time if that came before them, and
/// returns the file's other keys. Throws std::runtime_error, with the path, if it is no such file.
nlohmann::json read_trace(const std::filesystem::path& file,
                          const std::function<void(const nlohmann::json&, std::int64_t)>& on_event);

/// A time in microseconds, as nanoseconds.
std::int64_t nanoseconds(const nlohmann::json& microseconds);

/// A span, instant or counter event as a record in `store`'s storage, with its time counted from
/// the file's base. It is not added to the store. Nothing for other events.
std::optional<looptap_record> to_record(const nlohmann::json& event, RecordStore& store);

}  // namespace looptap::formats
