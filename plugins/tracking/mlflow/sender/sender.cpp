#include "tracking/mlflow/sender/sender.hpp"

#include <fmt/format.h>

#include <cmath>
#include <fstream>
#include <looptap/plugin/files/atomic_file.hpp>
#include <looptap/plugin/process.hpp>
#include <random>

#include "tracking/mlflow/sender/entries.hpp"

namespace looptap::plugins::mlflow {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Sender::Progress, version, server, marker, run_id, has_params,
                                   metrics_offset, files_offset, metric_keys, finding_tags)

namespace {

namespace fs = std::filesystem;
using nlohmann::json;

std::int64_t milliseconds_of(fs::file_time_type time) {
  return std::chrono::floor<std::chrono::milliseconds>(std::chrono::file_clock::to_sys(time))
      .time_since_epoch()
      .count();
}

struct Lines {
  std::vector<json> objects;
  std::int64_t end;
};

/// The whole lines from `offset` on. A damaged one is passed over.
Lines read_lines(const fs::path& file, std::int64_t offset, std::size_t most) {
  Lines lines{{}, offset};
  std::ifstream stream(file);
  stream.seekg(offset);
  for (std::string line; lines.objects.size() < most && std::getline(stream, line).good();) {
    lines.end += std::ssize(line) + 1;
    if (json each = json::parse(line, nullptr, false); each.is_object())
      lines.objects.push_back(std::move(each));
  }
  return lines;
}

}  // namespace

Sender::Sender(fs::path folder, Server& server, Say say, bool is_jobs, bool starts_anew)
    : folder_(std::move(folder)),
      server_(server),
      say_(std::move(say)),
      is_jobs_(is_jobs),
      config_(values_in(folder_ / "resolved_config.yaml")) {
  if (std::ifstream saved(folder_ / "mlflow.json"); saved && !starts_anew)
    progress_ = json::parse(saved);
  if (progress_.server == server_.address()) return;
  std::random_device random;
  progress_ = {};
  progress_.server = server_.address();
  progress_.marker = fmt::format("{:08x}{:08x}", random(), random());
  progress_.run_id = variable("MLFLOW_RUN_ID");
  save();
}

void Sender::save() const {
  write_atomically(folder_ / "mlflow.json", json(progress_).dump(2) + "\n");
}

std::string Sender::find_experiment() {
  std::string name = variable("MLFLOW_EXPERIMENT_NAME");
  if (const auto given = config_.find("callbacks.mlflow.experiment_name");
      given != config_.end() && given->second != "null")
    name = given->second;
  if (name.empty()) {
    const std::string id = variable("MLFLOW_EXPERIMENT_ID");
    return id.empty() ? "0" : id;
  }
  const auto look_up = [&]() -> std::string {
    return server_.get("experiments/get-by-name", "experiment_name", name)["experiment"].at(
        "experiment_id");
  };
  try {
    return look_up();
  } catch (const Rejection& missing) {
    if (missing.status != 404) throw;
  }
  try {
    return server_.post("experiments/create", {{"name", name}}).at("experiment_id");
  } catch (const Rejection& taken) {
    if (taken.status != 400) throw;
    return look_up();  // another job has made it just now
  }
}

void Sender::open_run() {
  if (progress_.run_id.empty()) {
    const std::string experiment = find_experiment();
    const json found =
        server_.post("runs/search", {{"experiment_ids", {experiment}},
                                     {"filter", "tags.`looptap.id` = '" + progress_.marker + "'"}});
    json tags =
        json::array({entry("looptap.id", progress_.marker), entry("looptap.folder", folder_)});
    if (const std::string user = variable("USER"); !user.empty())
      tags.push_back(entry("mlflow.user", user));
    if (const std::string& text = config_["description"]; !text.empty())
      tags.push_back(entry("mlflow.note.content", text));
    const json request{
        {"experiment_id", experiment},
        {"run_name", folder_.filename().string()},
        {"start_time", milliseconds_of(fs::last_write_time(folder_ / "resolved_config.yaml"))},
        {"tags", tags}};
    const json run = found.value("runs", json::array()).empty()
                         ? server_.post("runs/create", request).at("run")
                         : found["runs"][0];
    progress_.run_id = run.at("info").at("run_id");
    save();
  }
  const json info =
      server_.post("runs/update", {{"run_id", progress_.run_id}, {"status", "RUNNING"}})
          .at("run_info");
  artifact_root_ = info.at("artifact_uri");
  say_(Line::info,
       fmt::format("the run is at {}/#/experiments/{}/runs/{}", server_.address(),
                   printable(info.value("experiment_id", "")), printable(progress_.run_id)));
}

void Sender::send_entries(const char* kind, const std::vector<json>& entries) {
  for (auto next = entries.begin(); next != entries.end();) {
    const auto end = next + std::min<std::ptrdiff_t>(most_params_or_tags, entries.end() - next);
    server_.post("runs/log-batch", {{"run_id", progress_.run_id}, {kind, std::vector(next, end)}});
    next = end;
  }
}

/// MLflow never changes a parameter, so these are the first attempt's.
void Sender::send_params() {
  std::map<std::string, std::string> keys;
  std::vector<json> params;
  params.reserve(config_.size());
  for (const auto& [path, value] : config_) params.push_back(entry(key_of(path, keys), value));
  try {
    send_entries("params", params);
  } catch (const Rejection& refusal) {
    if (refusal.status != 400) throw;
    say_(Line::warning, std::string("the server has refused the config: ") + refusal.what());
  }
  progress_.has_params = true;
  save();
}

/// A batch whose answer is lost goes again. The server's database keeps equal entries once.
bool Sender::send_metrics() {
  const Lines lines = read_lines(folder_ / "metrics.jsonl", progress_.metrics_offset, most_metrics);
  json metrics = json::array();
  for (const json& each : lines.objects) {
    if (!each.value("name", json()).is_string() || !each.contains("value")) continue;
    metrics.push_back({{"key", key_of(each["name"], progress_.metric_keys)},
                       {"value", each["value"]},
                       {"timestamp", std::llround(1000 * each.value("time", 0.0))},
                       {"step", each.value("step", std::int64_t{0})}});
  }
  if (lines.end == progress_.metrics_offset) return false;
  server_.post("runs/log-batch", {{"run_id", progress_.run_id}, {"metrics", metrics}});
  progress_.metrics_offset = lines.end;
  save();
  return lines.objects.size() == most_metrics;
}

void Sender::upload(const fs::path& given) {
  std::error_code gone;  // as an old checkpoint may be
  const fs::path file = fs::canonical(given, gone);
  const fs::file_time_type written = fs::last_write_time(file, gone);
  if (gone || uploaded_[file] == written) return;
  fs::path name = file.lexically_relative(folder_);
  if (*name.begin() == "..") {
    if (!is_jobs_)
      return say_(Line::warning,
                  printable(file.string()) + " lies outside the run folder, and is not sent");
    name = file.parent_path().filename() / file.filename();
  }
  try {
    server_.upload(file, artifact_root_, name);
  } catch (const Rejection& refusal) {
    if (!std::exchange(has_warned_of_files_, true))
      say_(Line::warning,
           fmt::format("{} was not sent: {}", printable(name.string()), refusal.what()));
  }
  uploaded_[file] = written;
}

bool Sender::send_file() {
  const Lines lines =
      read_lines(folder_ / (files_topic + std::string(".jsonl")), progress_.files_offset, 1);
  if (lines.objects.empty()) return false;
  upload(lines.objects.front().value("path", ""));
  progress_.files_offset = lines.end;
  save();
  return true;
}

void Sender::send_news() {
  if (artifact_root_.empty()) open_run();
  if (!progress_.has_params) send_params();
  while (send_metrics() || send_file()) {
  }
}

void Sender::send_findings(const json& report) {
  std::map<std::string, std::string> texts;
  for (const json& each : report.at("findings")) {
    std::string& text = texts["looptap.finding." + each.value("kind", "")];
    text += fmt::format("{}{}: {}", text.empty() ? "" : "\n", each.value("severity", ""),
                        each.value("text", ""));
  }
  for (const std::string& key : progress_.finding_tags) {
    try {
      if (!texts.contains(key))
        server_.post("runs/delete-tag", {{"run_id", progress_.run_id}, {"key", key}});
    } catch (const Rejection&) {  // NOLINT(bugprone-empty-catch): it is gone already
    }
  }
  progress_.finding_tags.clear();
  std::vector<json> tags{entry("looptap.verdict", report.at("verdict"))};
  for (const auto& [key, text] : texts)
    tags.push_back(entry(progress_.finding_tags.emplace_back(key), text));
  save();
  send_entries("tags", tags);
}

bool Sender::send_end() {
  const fs::path page = folder_ / "report.html";
  const fs::path prefix = fs::canonical("/proc/self/exe").parent_path().parent_path();
  const ProgramResult judged =
      run_program({prefix / "lib/looptap/looptap-check", folder_, page, "json"});
  if (!judged.succeeded) throw std::runtime_error("the run cannot be judged: " + judged.errors);
  const json report = json::parse(judged.output);
  const std::string ending = report.at("ending");
  if (ending == "running") return false;
  send_news();
  send_findings(report);
  upload(page);
  upload(folder_ / "resolved_config.yaml");
  server_.post(
      "runs/update",
      {{"run_id", progress_.run_id},
       {"status", ending == "finished"  ? "FINISHED"
                  : ending == "stopped" ? "KILLED"
                                        : "FAILED"},
       {"end_time", milliseconds_of(fs::last_write_time(folder_ / "control/rank0.json"))}});
  return true;
}

}  // namespace looptap::plugins::mlflow
