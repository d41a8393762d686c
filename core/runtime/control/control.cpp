#include "runtime/control/control.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "config/composer.hpp"
#include "config/yaml_writer.hpp"
#include "registry/live_change.hpp"

namespace looptap::runtime {
namespace {

constexpr std::chrono::milliseconds poll_interval{200};
constexpr std::chrono::seconds status_interval{5};

std::string schedule_text(const registry::Entry& schedule) {
  config::Node values = schedule.values;
  values.take("enabled");
  return schedule.label + " " + config::to_flow_yaml(values);
}

std::filesystem::path capture_folder(const looptap_run_info& run, const std::string& id) {
  return std::filesystem::path(run.folder) / "captures" / id;
}

}  // namespace

Control::Control(Hub& hub, Roster& roster, registry::Plan plan)
    : hub_(hub),
      roster_(roster),
      run_(hub.identity.info()),
      files_(run_.folder),
      plan_(std::move(plan)) {
  for (std::string& id : files_.requests())
    seen_.insert(std::move(id));  // they were for another job
  tick();
  ticker_ = std::make_unique<formats::Ticker>("control", poll_interval, [this] { tick(); });
}

void Control::tick() {
  const std::scoped_lock lock(mutex_);
  try {
    if (std::chrono::steady_clock::now() >= next_status_) write_status("running");
    const std::vector<std::string> ids = files_.requests();
    std::erase_if(seen_,
                  [&](const std::string& id) { return !std::ranges::binary_search(ids, id); });
    if (task_ && task_->stage != Task::Stage::recording && !seen_.contains(task_->id))
      task_.reset();  // withdrawn
    if (task_ && task_->stage == Task::Stage::writing &&
        std::ranges::all_of(task_->capture.workers, &HandlerWorker::is_done)) {
      const Task finished = std::move(*task_);
      task_.reset();
      finish_capture(finished);
    }
    for (const std::string& id : ids) {
      if (seen_.insert(id).second) take(id);
    }
  } catch (const std::exception& error) {
    if (!std::exchange(has_failed_, true))
      hub_.log->write(LOOPTAP_LOG_WARNING,
                      std::string("`looptap ctl` cannot be answered: ") + error.what());
  }
}

void Control::take(const std::string& id) {
  try {
    const std::optional<Json> request = formats::ControlFiles::read(files_.request(id));
    if (!request) return;
    if (request->at("command") == "status") {
      write_status("running");
      reply(id, {{"done", true}});
      return;
    }
    if (task_) {
      reply(id, {{"done", true},
                 {"error", "it is busy with an earlier " + task_->command +
                               "; try again when that has ended"}});
      return;
    }
    task_ = read_task(id, *request);
    hub_.has_request = true;
  } catch (const std::exception& error) {
    reply(id, {{"done", true}, {"error", error.what()}, {"is_wrong", true}});
  }
}

Control::Task Control::read_task(const std::string& id, const Json& request) const {
  Task task{id, request.at("command")};
  if (task.command == "set") {
    task.plan = registry::change_plan(plan_, request.at("assignments"));
  } else if (task.command == "capture") {
    task.steps = request.at("steps");
    if (request.contains("first_step")) task.first_step = request.at("first_step");
    if (task.steps < 1 || task.steps > 1'000'000'000)
      throw ConfigError("a capture takes from 1 to a billion steps");
    const bool wants_operators = request.value("operators", false);
    task.plan = registry::make_plan(
        config::capture_config(capture_folder(run_, id).string(), wants_operators), {},
        registry::Purpose::change);
  } else if (task.command == "flight") {
    const auto is_recorder = [](const registry::Entry& entry) {
      return entry.plugin->name == config::flight_recorder_name;
    };
    if (std::ranges::none_of(plan_.handlers, is_recorder))
      throw ConfigError("the job has no flight_recorder that is switched on");
  } else {
    throw ConfigError("this job's looptap does not know the request '" + task.command + "'");
  }
  return task;
}

void Control::serve() noexcept {
  std::unique_lock lock(mutex_, std::try_to_lock);  // its holder may be waiting for a slow disk
  if (!lock) return;
  try {
    if (task_ && task_->stage == Task::Stage::waiting) begin(*task_);
    if (task_ && task_->stage == Task::Stage::recording) {
      if (hub_.position.batch - task_->first_step.value_or(0) < task_->steps) return;
      roster_.end(task_->capture);
      task_->stage = Task::Stage::writing;
      ticker_->hurry();
    }
  } catch (const std::exception& error) {
    if (task_)
      reply(std::exchange(task_, std::nullopt)->id, {{"done", true}, {"error", error.what()}});
  }
  hub_.has_request = false;
}

void Control::begin(Task& task) {
  const std::int64_t step = hub_.position.batch;
  if (task.command == "capture") {
    begin_capture(task);
  } else if (task.command == "set") {
    roster_.change_to(task.plan);
    plan_ = std::move(task.plan);
    hub_.log->write(LOOPTAP_LOG_INFO,
                    fmt::format("`looptap ctl` changed the config at step {}", step));
    reply(task.id, {{"done", true}, {"step", step}});
    next_status_ = {};
    task_.reset();
  } else {
    if (!hub_.recorder->wants()) throw Error("the flight_recorder's schedule skips this step");
    await_flight(task.id);
    hub_.recorder->buffer().point(LOOPTAP_INSTANT_RECORD,
                                  record::intern(config::flight_recorder_name, "request"));
    reply(task.id, {{"done", false}});
    task_.reset();
  }
}

void Control::await_flight(const std::string& id) {
  flight_request_ = id;
  if (std::exchange(hears_flights_, true)) return;
  hub_.bus.subscribe(hub_.bus.add_listener({.name = "ctl"}), "flight_recorded",
                     [this](const looptap_event& event) {
                       const Args args = Event(event).args();
                       if (flight_request_.empty() || args.text("reason") != "request") return;
                       reply(std::exchange(flight_request_, ""),
                             {{"done", true}, {"path", args.text("path").value_or("")}});
                     });
}

void Control::begin_capture(Task& task) {
  const std::int64_t now = hub_.position.batch;
  if (task.first_step.value_or(now) < now) {
    throw Error(fmt::format("it was already past step {} when it saw the request; try again",
                            task.first_step.value_or(now)));
  }
  task.first_step = task.first_step.value_or(now);
  task.capture = roster_.capture(task.plan, *task.first_step, task.steps);
  task.stage = Task::Stage::recording;
  reply(task.id, {{"done", false}});
}

void Control::finish_capture(const Task& task) {
  const std::filesystem::path file =
      capture_folder(run_, task.id) / config::capture_file_name(run_.rank);
  const std::int64_t steps =
      std::min(task.steps, hub_.journal->status().position.batch - task.first_step.value_or(0));
  std::string trouble;
  for (const auto& worker : task.capture.workers) trouble += worker->report();
  if (!std::filesystem::exists(file)) {
    reply(task.id, {{"done", true},
                    {"error", trouble.empty() ? "the run ended before those steps" : trouble}});
    return;
  }
  reply(task.id, {{"done", true},
                  {"path", file.string()},
                  {"first_step", task.first_step.value_or(0)},
                  {"steps", steps},
                  {"warning", trouble}});
}

void Control::reply(const std::string& id, const Json& message) const {
  try {
    if (std::filesystem::exists(files_.request(id)))
      formats::ControlFiles::write(files_.reply(id, run_.rank), message);
  } catch (const std::system_error& error) {
    hub_.log->write(LOOPTAP_LOG_WARNING,
                    std::string("`looptap ctl` cannot be answered: ") + error.what());
  }
}

void Control::write_status(const char* state) {
  next_status_ = std::chrono::steady_clock::now() + status_interval;
  if (!alive_ ||
      !std::filesystem::exists(files_.lock(run_.rank))) {  // the folder may have been removed
    alive_.reset();
    alive_.emplace(files_.lock(run_.rank)).take({});
  }
  const Journal::Status pace = hub_.journal->status();
  const Roster::Costs costs = roster_.costs();
  Json metrics = Json::object();
  for (const auto& [name, value] : pace.metrics) {
    constexpr std::size_t most_metrics = 1000;
    if (metrics.size() < most_metrics)
      metrics[name] = std::isfinite(value) ? Json(value) : Json(fmt::format("{}", value));
  }
  Json plugins = Json::array();
  for (const auto* entries : {&plan_.handlers, &plan_.sources, &plan_.callbacks, &plan_.stores}) {
    for (const registry::Entry& entry : *entries) {
      plugins.push_back(
          {{"name", entry.label},
           {"schedule", entry.schedule ? Json(schedule_text(*entry.schedule)) : Json()}});
    }
  }
  formats::ControlFiles::write(
      files_.status(run_.rank),
      {{"format", 1},
       {"state", state},
       {"rank", run_.rank},
       {"world_size", run_.world_size},
       {"pid", getpid()},
       {"step", pace.position.batch},
       {"epoch", pace.position.epoch},
       {"steps_per_second", pace.steps_per_second},
       {"seconds_since_step", pace.seconds_since_step},
       {"metrics", metrics},
       {"schedule", plan_.schedule ? Json(schedule_text(*plan_.schedule)) : Json()},
       {"plugins", plugins},
       {"dropped_records", costs.losses.records},
       {"dropped_windows", costs.losses.windows},
       {"handler_cpu_seconds", costs.handler_cpu_seconds}});
}

void Control::close() {
  ticker_.reset();
  try {
    if (task_ && task_->command == "capture" && task_->stage != Task::Stage::waiting)
      finish_capture(*task_);
    write_status("closed");
  } catch (const std::exception& error) {
    if (!has_failed_) hub_.log->write(LOOPTAP_LOG_WARNING, error.what());
  }
  alive_.reset();
}

}  // namespace looptap::runtime
