// FUZZ_PARSER names the one to feed.
#include <zip.h>

#include <map>

#include "analysis/dumps/dump_diff.hpp"
#include "analysis/report/report.hpp"
#include "analysis/traces/trace_merge.hpp"
#include "config/document.hpp"
#include "config/yaml_reader.hpp"
#include "config/yaml_writer.hpp"
#include "formats/control/control_files.hpp"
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
  analysis::Report("run", std::nullopt).html();
}

void read_memory(const std::string& bytes) { report_on("memory.json", bytes); }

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
      {"config", read_config}, {"name", read_name},       {"trace", read_trace},  {"npz", read_npz},
      {"zip", check_zip},      {"request", read_request}, {"memory", read_memory}};
  const auto parser = parsers.find(config::environment("FUZZ_PARSER"));
  if (parser == parsers.end()) std::abort();
  parser->second(bytes);
}
