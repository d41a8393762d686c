// FUZZ_PARSER names the one to feed.
#include <zip.h>

#include <cstring>
#include <fstream>
#include <map>

#include "analysis/dumps/dump_diff.hpp"
#include "analysis/judging/topics.hpp"
#include "analysis/report/report.hpp"
#include "analysis/traces/trace_merge.hpp"
#include "config/document.hpp"
#include "config/yaml_reader.hpp"
#include "config/yaml_writer.hpp"
#include "formats/control/control_files.hpp"
#include "formats/flight/layout.hpp"
#include "formats/names/name_template.hpp"
#include "formats/zip/checksums.hpp"
#include "fuzzing.hpp"
#include "registry/live_change.hpp"

namespace {

using namespace looptap;

registry::Plan plan_of(const std::string& yaml) {
  return registry::make_plan(config::read_yaml(yaml, "fuzz.yaml"), {}, registry::Purpose::validate);
}

void read_config(const std::string& bytes) { config::to_yaml(plan_of(bytes).resolved); }

void read_name(const std::string& bytes) {
  const formats::Placeholders values{
      {"batch", std::int64_t{12}}, {"total_wct", 1.5}, {"run_name", "r"}};
  const formats::NameTemplate name(bytes, values);
  name.matches(name.fill(values), {{"run_name", "r"}});
}

void report_on(const std::string& file, const std::string& bytes) {
  std::filesystem::create_directory("run");
  fuzzing::write_file("run/resolved_config.yaml", "");
  fuzzing::write_file("run/" + file, bytes);
  // Rules run in processes of their own, where a fault would not be seen. So it only reads topics.
  const analysis::Report report(analysis::read_run("run"));
  report.text();
  report.html();
  for (const char* topic : {"run", "steps", "spans", "traced_steps", "crash", "hang", "health"})
    analysis::read_topic(report.run(), topic, [](const looptap_value&) { return true; });
}

void read_memory(const std::string& bytes) { report_on("memory.json", bytes); }

void read_health(const std::string& bytes) { report_on("health.json", bytes); }

void read_crash(const std::string& bytes) {
  std::filesystem::remove("run/control/rank0.flight");
  report_on("crash.json", bytes);
}

void read_hang(const std::string& bytes) { report_on("hang.json", bytes); }

/// A flight file is too large to mutate whole. So the input is a list of changes to the words that
/// a real one uses, after which the records get their checksums back.
void read_flight(const std::string& bytes) {
  using formats::flight::File;
  static const auto [real, used] = [] {
    std::vector<std::uint64_t> words(sizeof(File) / 8);
    std::ifstream("run/control/rank0.flight")
        .read(reinterpret_cast<char*>(words.data()), sizeof(File));
    std::vector<std::size_t> places;
    for (std::size_t i = 0; i < words.size(); ++i) {
      if (words[i] != 0 || i < offsetof(File, ending.text) / 8) places.push_back(i);
    }
    words.resize((places.back() / 8 * 8) + 8);
    return std::pair(words, places);
  }();
  std::vector<std::uint64_t> words = real;
  for (std::size_t at = 0; at + 10 <= bytes.size(); at += 10) {
    std::uint16_t place = 0;
    std::uint64_t change = 0;
    std::memcpy(&place, &bytes[at], sizeof(place));
    std::memcpy(&change, &bytes[at + 2], sizeof(change));
    words[used[place % used.size()]] ^= change;
  }
  for (std::size_t at = offsetof(File, ring) / 8; at < words.size(); at += 8) {
    formats::flight::Record record{};
    std::memcpy(&record, &words[at], sizeof(record));
    record.check = record.checksum();
    std::memcpy(&words[at], &record, sizeof(record));
  }
  for (const char* made : {"run/crash.json", "run/flight"}) std::filesystem::remove_all(made);
  report_on("control/rank0.flight",
            {reinterpret_cast<const char*>(words.data()), 8 * words.size()});
}

void read_trace(const std::string& bytes) {
  report_on("trace.json", bytes);
  analysis::merge_traces({"run/trace.json"}, std::filesystem::absolute("merged.json"));
}

/// The ZIP around them is libzip's to parse, so the input is a manifest's line and then an .npy.
void read_npz(const std::string& bytes) {
  const std::string manifest = bytes.substr(0, bytes.find('\n'));
  const std::string header = "{'descr': '|u1', 'fortran_order': False, 'shape': (" +
                             std::to_string(manifest.size()) + ",), }\n";
  const std::map<std::string, std::string> members{
      {"__manifest__.npy", std::string("\x93NUMPY\1\0", 8) + static_cast<char>(header.size()) +
                               '\0' + header + manifest},
      {"x.fwd.npy", bytes.substr(manifest.size() + 1)}};
  zip_t* archive = zip_open("dumps_0.npz", ZIP_CREATE | ZIP_TRUNCATE, nullptr);
  for (const auto& [name, content] : members) {
    zip_file_add(archive, name.c_str(),
                 zip_source_buffer(archive, content.data(), content.size(), 0), 0);
  }
  zip_close(archive);
  const analysis::DumpIndex index = analysis::index_dumps("dumps_0.npz");
  analysis::diff_dumps(index, index, {});
}

void check_zip(const std::string& bytes) {
  fuzzing::write_file("fuzz.pt", bytes);
  formats::find_zip_damage("fuzz.pt");
}

void read_request(const std::string& bytes) {
  static const registry::Plan running = plan_of("{profiler: {}, callbacks: [sheet]}");
  fuzzing::write_file("0.request", bytes);
  if (const auto request = formats::ControlFiles::read("0.request"))
    registry::change_plan(running, request->at("assignments"));
}

}  // namespace

void fuzzing::read_input(const std::string& bytes) {
  static const std::map<std::string, void (*)(const std::string&)> parsers{
      {"config", read_config}, {"name", read_name},     {"trace", read_trace},
      {"npz", read_npz},       {"zip", check_zip},      {"request", read_request},
      {"memory", read_memory}, {"flight", read_flight}, {"crash", read_crash},
      {"hang", read_hang},     {"health", read_health}};
  const auto parser = parsers.find(config::environment("FUZZ_PARSER"));
  if (parser == parsers.end()) std::abort();
  parser->second(bytes);
}
