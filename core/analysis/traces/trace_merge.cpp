#include "analysis/traces/trace_merge.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <looptap/plugin/json.hpp>
#include <looptap/plugin/traces/writer.hpp>
#include <map>
#include <utility>

#include "analysis/traces/trace_files.hpp"
#include "formats/control/control_files.hpp"
#include "formats/trace/gzip.hpp"
#include "formats/trace/repair.hpp"
#include "formats/trace/scanner.hpp"

namespace looptap::analysis {
namespace {

namespace fs = std::filesystem;
using formats::integer_after;
using formats::ScannedEvent;
using formats::TraceScanner;

struct Source {
  fs::path file;
  bool is_ours = false;
  std::int64_t base_ns = 0;
  std::int64_t first_ns = 0;  // about where its events begin
  std::optional<std::int64_t> rank{};
  std::int64_t world_size = 1;
  /// torch.profiler's pids are processes and devices, and repeat from one machine to the next.
  bool has_own_pids = false;
};

Source survey(const fs::path& file) {
  constexpr int events_to_sample = 1000;
  TraceScanner scanner(file);
  Source source{file, is_ours(file)};
  const auto base = [&] {
    return integer_after(scanner.surroundings(), "\"baseTimeNanoseconds\"");
  };
  source.has_own_pids = is_operator_trace(file);
  if (!source.is_ours) {
    std::int64_t first = INT64_MAX;
    // Some releases of torch.profiler put the base after the events.
    for (int seen = 0; seen < events_to_sample || (source.has_own_pids && !base()); ++seen) {
      const std::optional<ScannedEvent> event = scanner.next();
      if (!event) break;
      const std::int64_t ns = formats::parse_microseconds(event->ts).value_or(0);
      if (ns > 0) first = std::min(first, ns);
    }
    source.first_ns = first == INT64_MAX ? 0 : first;
  }
  source.base_ns = base().value_or(0);
  source.first_ns += source.base_ns;
  source.rank = integer_after(scanner.surroundings(), "\"rank\"");
  if (!source.rank) source.rank = integer_after(file.filename().string(), "rank");
  source.world_size = integer_after(scanner.surroundings(), "\"world_size\"").value_or(1);
  return source;
}

class Merger {
 public:
  Merger(const fs::path& output, std::int64_t base_ns, std::int64_t world_size)
      : file_(output.parent_path()), base_ns_(base_ns) {
    if (output.extension() == ".gz") gzip_.emplace(file_);
    text_ = fmt::format(
        "{{\"distributedInfo\": {{\"rank\": 0, \"world_size\": "
        "{}}},\n\"baseTimeNanoseconds\":{},\"looptapFormatVersion\":{},"
        "\"looptapMerged\":true,\n\"traceEvents\":[",
        world_size, base_ns, detail::trace_format_version);
  }

  void add(const Source& source, MergeResult& result) {
    if (source.is_ours && windows_.has_last_of(source.file)) return;
    ++result.files;
    TraceScanner scanner(source.file);
    const std::int64_t rank = source.rank.value_or(result.files - 1);
    if (!source.is_ours) result.ranks.insert(rank);
    bool has_warned = false;
    while (const std::optional<ScannedEvent> event = scanner.next()) {
      const std::size_t before = text_.size();
      text_ += result.events == 0 ? "\n" : ",\n";
      const std::size_t start = text_.size();
      if (event->name == "\"looptap_window\"") {
        add_window(*event, source, rank, result);
      } else {
        add_event(*event, source, rank);
      }
      if (source.is_ours || make_valid(start)) {
        ++result.events;
      } else {
        text_.resize(before);
        if (!std::exchange(has_warned, true))
          result.warnings.push_back(source.file.string() +
                                    ": events that are not JSON are left out");
      }
      if (text_.size() > 1 << 18) flush();
    }
    dropped_ += integer_after(scanner.surroundings(), "\"droppedRecords\"").value_or(0);
  }

  void publish(const fs::path& output) {
    TraceWriter::footer(text_, dropped_);
    flush();
    if (gzip_) gzip_->finish();
    file_.publish(output);
  }

 private:
  void flush() {
    gzip_ ? gzip_->write(text_) : file_.write(text_);
    text_.clear();
  }

  /// Repairs the event that ends the text, if it needs that. False if it is beyond repair.
  bool make_valid(std::size_t start) {
    const auto event = [&] { return std::string_view(text_).substr(start); };
    if (formats::is_json(event())) return true;
    text_.replace(start, text_.npos, formats::repair_json(event()));
    return formats::is_json(event());
  }

  void add_event(const ScannedEvent& event, const Source& source, std::int64_t rank) {
    const bool is_flow = event.ph == "\"s\"" || event.ph == "\"t\"" || event.ph == "\"f\"";
    std::array<std::string_view, 3> edits{source.base_ns != base_ns_ ? event.ts : "",
                                          source.has_own_pids ? event.pid : "",
                                          is_flow && !event.id.starts_with('"') ? event.id : ""};
    std::ranges::sort(edits, {}, [](std::string_view value) { return value.data(); });
    const char* copied = event.text.data();
    for (const std::string_view value : edits) {
      if (value.empty()) continue;
      text_.append(copied, value.data() - copied);
      copied = value.data() + value.size();
      if (value.data() == event.ts.data()) {
        add_time(value, source);
      } else if (value.data() == event.pid.data()) {
        append_json_int(text_, pid_for(value, rank));
      } else {
        text_ += std::to_string(rank + 1) +
                 std::string(value.size() < 10 ? 10 - value.size() : 0, '0') + std::string(value);
      }
    }
    text_.append(copied, event.text.data() + event.text.size());
  }

  void add_time(std::string_view microseconds, const Source& source) {
    const std::optional<std::int64_t> ns = formats::parse_microseconds(microseconds);
    ns ? detail::append_microseconds(text_,
                                     std::max<std::int64_t>(*ns + source.base_ns - base_ns_, 0))
       : void(text_ += microseconds);
  }

  /// The process goes on the rank's track. Each device, and each track with a name, gets its own.
  std::int64_t pid_for(std::string_view pid, std::int64_t rank) {
    constexpr std::int64_t first_spare = 1'000'000;
    if (pid.size() > 2 && !pid.starts_with('"')) return rank;
    return spare_pids_.try_emplace({rank, std::string(pid)}, first_spare + std::ssize(spare_pids_))
        .first->second;
  }

  /// A window's event has two more times to shift, among its args.
  void add_window(const ScannedEvent& event, const Source& source, std::int64_t file_rank,
                  MergeResult& result) {
    const std::int64_t rank =
        source.has_own_pids ? file_rank : integer_after(event.text, "\"pid\"").value_or(file_rank);
    result.ranks.insert(rank);
    if (!source.has_own_pids)
      windows_.add(
          rank, source.base_ns + formats::nanoseconds_after(event.text, "\"begin\"").value_or(0));
    std::string_view rest = event.text;
    for (const std::string_view key : {"\"begin\":", "\"end\":"}) {
      const std::size_t at = rest.find(key);
      if (at == rest.npos) continue;
      text_ += rest.substr(0, at + key.size());
      rest.remove_prefix(at + key.size());
      const std::string_view time = rest.substr(0, rest.find_first_of(",}"));
      add_time(time, source);
      rest.remove_prefix(time.size());
    }
    text_ += rest;
  }

  AtomicFile file_;
  std::optional<formats::GzipWriter> gzip_;
  std::string text_;
  std::int64_t base_ns_;
  std::int64_t dropped_ = 0;
  WindowsSeen windows_;
  std::map<std::pair<std::int64_t, std::string>, std::int64_t> spare_pids_;
};

/// In a run folder, the other traces repeat the steps of those in traces/.
std::vector<fs::path> files_to_merge(const fs::path& input) {
  if (!fs::is_directory(input)) return {input};
  std::vector<fs::path> files =
      trace_files(fs::is_directory(input / "traces") ? input / "traces" : input);
  std::erase_if(files, [](const fs::path& file) {
    return formats::first_bytes(file, 1024).find("\"looptapMerged\"") != std::string::npos;
  });
  return files;
}

void warn_of_ranks(const std::vector<fs::path>& inputs, std::int64_t world_size,
                   MergeResult& result) {
  constexpr std::int64_t most_named = 32;
  std::vector<std::int64_t> missing;
  for (std::int64_t rank = 0; rank < world_size && std::ssize(missing) < most_named; ++rank) {
    if (!result.ranks.contains(rank)) missing.push_back(rank);
  }
  if (!missing.empty())
    result.warnings.push_back(fmt::format("of {} ranks, there is no trace of rank {}", world_size,
                                          fmt::join(missing, ", ")));
  for (const fs::path& input : inputs) {
    for (const nlohmann::json& status : formats::ControlFiles(input).statuses()) {
      if (status.at("state") == "closed") continue;
      result.warnings.push_back(fmt::format("rank {} is {}, so its last windows may be missing",
                                            status.at("rank").dump(),
                                            status.at("state").get<std::string>()));
    }
  }
}

}  // namespace

MergeResult merge_traces(const std::vector<fs::path>& inputs, const fs::path& output) {
  MergeResult result;
  const auto trying = [&](const fs::path& file, const auto& body) {
    try {
      body();
    } catch (const std::system_error&) {
      throw;  // a failure to write the output ends the merge
    } catch (const std::runtime_error& error) {
      result.warnings.push_back(file.string() + ": " + error.what());
    }
  };
  std::vector<Source> sources;
  for (const fs::path& input : inputs) {
    for (const fs::path& file : files_to_merge(input)) {
      if (std::error_code missing; fs::equivalent(file, output, missing)) {
        throw std::runtime_error(output.string() +
                                 " is one of the traces to merge; choose another output");
      }
      trying(file, [&] { sources.push_back(survey(file)); });
    }
  }
  if (sources.empty())
    throw std::runtime_error(result.warnings.empty() ? "there is no trace to merge"
                                                     : result.warnings.front());

  // Another tool's first events need not be its earliest.
  constexpr std::int64_t second = 1'000'000'000;
  const auto start_of = [](const Source& each) {
    return each.first_ns == 0 ? INT64_MAX
           : each.is_ours     ? each.first_ns
                              : ((each.first_ns / second) - 600) * second;
  };
  const std::int64_t start = start_of(std::ranges::min(sources, {}, start_of));
  const std::int64_t world_size = std::ranges::max(sources, {}, &Source::world_size).world_size;
  Merger merger(output, start == INT64_MAX ? 0 : std::max<std::int64_t>(start, 0), world_size);
  for (const Source& source : sources) trying(source.file, [&] { merger.add(source, result); });
  merger.publish(output);
  warn_of_ranks(inputs, world_size, result);
  return result;
}

}  // namespace looptap::analysis
