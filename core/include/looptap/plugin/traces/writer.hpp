// Chrome trace JSON, as docs/traces.md specifies it.
#pragma once

#include <looptap/abi.h>

#include <cstdint>
#include <set>
#include <string>

namespace looptap::formats {

inline constexpr int trace_format_version = 1;

struct TraceIdentity {
  std::string run_name;
  std::int64_t base_ns = 0;
  std::int64_t pid = 0;
  std::int64_t rank = 0;
  std::int64_t local_rank = 0;
  std::int64_t node_rank = 0;
  std::int64_t world_size = 1;
  std::int64_t clock_offset_ns = 0;
  std::int64_t clock_error_ns = -1;  // as in looptap_run_info
};

/// Appends the parts of a file to a string: a header, any number of windows, a footer. What lies
/// between header and footer can be copied from one file to another of the same identity.
class TraceWriter {
 public:
  explicit TraceWriter(TraceIdentity identity) : identity_(std::move(identity)) {}

  /// `more_keys` is JSON text such as `"a":1,`.
  void header(std::string& out, std::string_view more_keys = {}) const;
  /// For a rank whose windows go into a file with another's header.
  void name_process(std::string& out) const;
  void begin_window(std::string& out, const looptap_window& window);
  void record(std::string& out, const looptap_record& record);
  void end_window(std::string& out, const looptap_window& window) const;
  static void footer(std::string& out, std::int64_t dropped);

 private:
  void metadata(std::string& out, const char* name, std::int64_t thread) const;
  void name_thread(std::string& out, std::int64_t thread, std::string_view name, int sort_index);
  void open_event(std::string& out, char phase, const looptap_record& record,
                  std::int64_t time_ns) const;

  TraceIdentity identity_;
  std::set<std::int64_t> named_threads_;
  std::int64_t last_thread_ = -1;
  std::int64_t overlapping_spans_ = 0;
};

}  // namespace looptap::formats
