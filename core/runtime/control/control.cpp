#include "runtime/control/control.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "config/composer.hpp"
#include "registry/live_change.hpp"
#include "runtime/control/status.hpp"

namespace looptap::runtime {
namespace {

constexpr std::chrono::milliseconds poll_interval{200};
constexpr std::chrono::seconds status_interval{5};

std::filesystem::path capture_folder(const looptap_run_info& run, const std::string& id) {
  return std::filesystem::path(run.folder) / "captures" / id;
}

}  // namespace

Control::Control(const looptap_run_info& run, FolderLock& folder_lock, registry::Plan plan,
                 Loop& loop, PluginSet& plugins, Journal& journal, record::Recorder& recorder,
                 const infer::TimeSplit& time_split, base::Log& log)
    : run_(run),
      folder_lock_(folder_lock),
      loop_(loop),
      plugins_(plugins),
      journal_(journal),
      recorder_(recorder),
      time_split_(time_split),
      log_(log),
      files_(run.folder),
      plan_(std::move(plan)) {
  loop_.after_step_task().run = [this] { serve(); };
  for (std::string& id : files_.requests())
    seen_.insert(std::move(id));  // they were meant for an earlier job
  poll();
  ticker_ = std::make_unique<Ticker>("control", poll_interval, [this] { poll(); });
}

// ---- On the control thread ----

void Control::poll() {
  const std::scoped_lock lock(mutex_);
  try {
    if (std::chrono::steady_clock::now() >= next_status_) write_status("running");
    follow_task();
    const std::vector<std::string> ids = files_.requests();
    std::erase_if(seen_,
                  [&](const std::string& id) { return !std::ranges::binary_search(ids, id); });
    for (const std::string& id : ids) {
      if (!seen_.contains(id) && take(id)) seen_.insert(id);
    }
  } catch (const std::exception& error) {
    if (!std::exchange(has_failed_, true))
      log_.write(LOOPTAP_LOG_WARNING,
                 std::string("`looptap ctl` cannot be answered: ") + error.what());
  }
}

void Control::follow_task() {
  if (!task_) return;
  Task& task = *task_;
  if (task.stage == Task::Stage::recording) {
    task.is_cancelled = task.reply->is_withdrawn();
  } else if (task.stage == Task::Stage::waiting) {
    if (task.reply->is_withdrawn()) task_.reset();
  } else if (std::ranges::all_of(task.capture.workers, &HandlerWorker::is_done)) {
    const Task finished = std::move(task);
    task_.reset();
    finish_capture(finished);
  }
}

bool Control::take(const std::string& id) {
  const auto make_reply = [&] { return std::make_shared<Reply>(files_, id, run_.rank, log_); };
  std::shared_ptr<Reply> reply;
  try {
    const std::optional<Json> request = formats::ControlFiles::read(files_.request(id));
    if (!request) return true;
    const PluginCommand command{request->at("command"),
                                request->value("words", std::vector<std::string>())};
    const std::optional<PluginSet::CommandOwner> owner = plugins_.find_command(command.name);
    const bool answers_at_once =
        owner && (owner->instance->functions().flags & LOOPTAP_ANSWERS_AT_ONCE) != 0;
    const bool needs_loop =
        command.name != "status" && !answers_at_once && !(owner && owner->worker);
    if (needs_loop && task_) return false;
    reply = make_reply();
    if (needs_loop) {
      Task task{reply, command};
      if (!owner) read_task(task, *request);
      task_ = std::move(task);
      loop_.after_step_task().is_due = true;
    } else if (owner && !owner->worker) {
      command.run(*owner->instance, *reply);
    } else if (owner) {
      recorder_.flush();  // so that the handler has the latest steps when it answers
      owner->worker->queue()->post(
          [command, reply, plugin = owner->instance] { command.run(*plugin, *reply); });
    } else {
      write_status("running");
      reply->finish(Json::object());
    }
  } catch (const std::exception& error) {
    (reply ? reply : make_reply())->refuse(error.what());
  }
  return true;
}

void Control::read_task(Task& task, const Json& request) const {
  if (task.command.name == "set") {
    task.plan = registry::change_plan(plan_, request.at("assignments"));
  } else if (task.command.name == "capture") {
    task.steps = request.at("steps");
    if (request.contains("first_step")) task.first_step = request.at("first_step");
    if (task.steps < 1 || task.steps > 1'000'000'000)
      throw ConfigError("a capture takes from 1 to a billion steps");
    task.plan = registry::make_plan(config::capture_config(capture_folder(run_, task.reply->id()),
                                                           request.value("operators", false)),
                                    {}, registry::Purpose::change);
  } else {
    throw ConfigError("no plugin that is switched on in the job has the command '" +
                      task.command.name + "'");
  }
}

void Control::finish_capture(const Task& task) {
  const std::filesystem::path file =
      capture_folder(run_, task.reply->id()) / config::capture_file_name(run_.rank);
  const std::int64_t first_step = task.first_step.value_or(0);
  std::string trouble;
  for (const auto& worker : task.capture.workers) trouble += worker->report();
  if (!std::filesystem::exists(file)) {
    task.reply->fail(trouble.empty() ? "the run ended before those steps" : trouble);
    return;
  }
  task.reply->finish(
      {{"path", file.string()},
       {"first_step", first_step},
       {"steps", std::min(task.steps, journal_.status().position.batch - first_step)},
       {"warning", trouble}});
}

void Control::write_status(const char* state) {
  next_status_ = std::chrono::steady_clock::now() + status_interval;
  folder_lock_.renew();
  PluginSet::Costs costs = plugins_.costs();
  costs.losses.records += recorder_.drops();
  Json status = status_of(state, run_, plan_, journal_.status(), costs);
  status.update(place_of(recorder_.open_spans(), infer::TimeSplit::share_in(time_split_.shown())));
  status["is_unfinished"] = is_unfinished_;
  if (std::string_view(state) == "closed") status["failed"] = plugins_.failed_callbacks();
  formats::ControlFiles::write(files_.status(run_.rank), status);
}

// ---- On the loop's thread ----

void Control::serve() noexcept {
  // The control thread may hold the lock while it waits for a slow disk. Then the next step
  // retries.
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return;
  try {
    if (task_ && task_->stage == Task::Stage::waiting) {
      if (task_->command.name == "capture") {
        begin_capture(*task_);
      } else {
        task_->command.name == "set" ? change_config(*task_) : run_plugin_command(*task_);
        task_.reset();
      }
    }
    if (task_ && task_->stage == Task::Stage::recording) {
      const std::int64_t recorded = loop_.position().batch - task_->first_step.value_or(0);
      if (recorded < task_->steps && !task_->is_cancelled) return;
      if (task_->is_cancelled) log_.write(LOOPTAP_LOG_INFO, "the capture was cancelled");
      plugins_.end(task_->capture);
      task_->stage = Task::Stage::writing;
      ticker_->hurry();
    }
  } catch (const std::exception& error) {
    if (task_) task_->reply->fail(error.what());
    task_.reset();
  }
  loop_.after_step_task().is_due = false;
}

void Control::begin_capture(Task& task) {
  const std::int64_t now = loop_.position().batch;
  const std::int64_t first_step = task.first_step.value_or(now);
  if (first_step < now) {
    throw Error(
        fmt::format("it was already past step {} when it saw the request; try again", first_step));
  }
  task.first_step = first_step;
  task.capture = plugins_.capture(task.plan, first_step, task.steps);
  task.stage = Task::Stage::recording;
  task.reply->accept();
}

void Control::change_config(Task& task) {
  const std::int64_t step = loop_.position().batch;
  plugins_.change_to(task.plan);
  plan_ = std::move(task.plan);
  log_.write(LOOPTAP_LOG_INFO, fmt::format("`looptap ctl` changed the config at step {}", step));
  task.reply->finish({{"step", step}});
  next_status_ = {};
}

void Control::run_plugin_command(const Task& task) const {
  const std::optional<PluginSet::CommandOwner> owner = plugins_.find_command(task.command.name);
  if (!owner) return;
  if (!owner->listener->failure.empty()) throw Error(owner->listener->failure);
  task.command.run(*owner->instance, *task.reply);
}

void Control::close(bool has_finished) {
  ticker_.reset();
  is_unfinished_ = !has_finished;
  try {
    if (task_ && task_->stage != Task::Stage::waiting) finish_capture(*task_);
    task_.reset();
    write_status("closed");
  } catch (const std::exception& error) {
    if (!has_failed_) log_.write(LOOPTAP_LOG_WARNING, error.what());
  }
}

}  // namespace looptap::runtime
