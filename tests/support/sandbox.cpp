#include "support/sandbox.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <map>

namespace test {

namespace fs = std::filesystem;

std::int64_t begin_ns(const Json& event) { return std::llround(event["ts"].get<double>() * 1000); }

std::int64_t end_ns(const Json& event) {
  return begin_ns(event) + std::llround(event.value("dur", 0.0) * 1000);
}

bool contains(const Json& outer, const Json& inner) {
  return begin_ns(outer) <= begin_ns(inner) && end_ns(inner) <= end_ns(outer);
}

void spin(std::chrono::nanoseconds time) {
  const auto until = std::chrono::steady_clock::now() + time;
  while (std::chrono::steady_clock::now() < until) {
  }
}

Trace::Trace(const fs::path& file) : whole(Json::parse(std::ifstream(file))) {
  std::map<std::int64_t, std::vector<std::pair<std::int64_t, std::int64_t>>> threads;
  for (const Json& event : whole["traceEvents"]) {
    if (event["ph"] == "X") threads[event["tid"]].emplace_back(begin_ns(event), -end_ns(event));
  }
  int partial_overlaps = 0;
  for (auto& [thread, spans] : threads) {
    std::ranges::sort(spans);
    std::vector<std::int64_t> open_until;
    for (const auto& [begin, negated_end] : spans) {
      while (!open_until.empty() && open_until.back() <= begin) open_until.pop_back();
      if (!open_until.empty() && -negated_end > open_until.back()) ++partial_overlaps;
      open_until.push_back(-negated_end);
    }
  }
  CHECK_MESSAGE(partial_overlaps == 0, file.string());
}

std::vector<Json> Trace::find(const std::string& name, const std::string& phase) const {
  std::vector<Json> found;
  for (const Json& event : whole["traceEvents"]) {
    if (event["ph"] == phase && event["name"] == name) found.push_back(event);
  }
  if (phase != "M") std::ranges::stable_sort(found, {}, begin_ns);
  return found;
}

Json Trace::one(const std::string& name, const std::string& phase) const {
  const std::vector<Json> found = find(name, phase);
  REQUIRE_MESSAGE(found.size() == 1, name);
  return found.front();
}

Sandbox::Sandbox() : real_stderr_(dup(STDERR_FILENO)) {
  std::string name = fs::temp_directory_path() / "looptap-test-XXXXXX";
  REQUIRE(mkdtemp(name.data()) != nullptr);
  folder_ = name;
  const int log = open((folder_ / "stderr").c_str(), O_WRONLY | O_CREAT | O_APPEND, 0600);
  dup2(log, STDERR_FILENO);
  close(log);
}

Sandbox::~Sandbox() {
  dup2(real_stderr_, STDERR_FILENO);
  close(real_stderr_);
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
}

looptap::Config Sandbox::config(const std::string& yaml, Names more) const {
  more.insert(more.begin(), {"run_name=r", "output_dir=" + folder_.string()});
  return looptap::Config::parse(yaml, {.set = more});
}

looptap::Config Sandbox::tracing(const std::string& schedule, Names more) const {
  return config("profiler: {sys_prof_cpu: false, prof_trace_handlers: [json], prof_schedule: " +
                    schedule + "}",
                std::move(more));
}

Names Sandbox::files(const std::string& subfolder) const {
  Names names;
  for (const auto& entry : fs::directory_iterator(folder_ / subfolder)) {
    names.push_back(entry.path().filename());
  }
  std::ranges::sort(names);
  return names;
}

std::string Sandbox::printed() const {
  std::ifstream file(folder_ / "stderr");
  return {std::istreambuf_iterator<char>(file), {}};
}

}  // namespace test
