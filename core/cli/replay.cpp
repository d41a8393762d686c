#include <algorithm>

#include "base/log.hpp"
#include "cli/shared.hpp"
#include "formats/trace/saved_windows.hpp"
#include "runtime/ranks/identity.hpp"

namespace looptap::cli {
namespace {

/// Calls the handlers one after another on this thread, which suits a debugger.
class Replay {
 public:
  Replay(const registry::Plan& plan, std::int64_t start_ns) : identity_(plan, start_ns) {
    for (const registry::Entry& entry : plan.handlers) {
      handlers_.push_back({start_alone(entry, identity_.info())});
    }
  }

  void play(const looptap_window& closed, std::span<const looptap_record> records) {
    Position first;
    first.epoch = closed.position->epoch;
    first.batch = closed.first_batch;
    first.batch_in_epoch = closed.position->batch_in_epoch - (closed.position->batch - first.batch);
    looptap_window opened = closed;
    opened.position = &first;
    opened.end_ns = opened.warmup_steps = opened.active_steps = opened.dropped = 0;
    opened.reason = "";

    const looptap_records view = formats::view_of(records);
    for (Handler& handler : handlers_) {
      const looptap_descriptor& functions = handler.instance->functions();
      if (!handler.failed) call(handler, functions.on_window_open, &opened);
      if (!handler.failed) call(handler, functions.on_records, &view);
      if (!handler.failed) call(handler, functions.on_window_close, &closed);
    }
  }

  bool close() {
    for (Handler& handler : handlers_) call(handler, handler.instance->functions().close);
    return std::ranges::none_of(handlers_, &Handler::failed);
  }

 private:
  struct Handler {
    std::shared_ptr<registry::Instance> instance;
    bool failed = false;
  };

  template <class... Args>
  static void call(Handler& handler, Args... args) {
    const auto failure = handler.instance->call(args...);
    if (!failure) return;
    handler.failed = true;
    base::log(LOOPTAP_LOG_ERROR,
              handler.instance->entry().title() + " failed: " + failure->message);
  }

  runtime::Identity identity_;
  std::vector<Handler> handlers_;
};

}  // namespace

bool replay(const ConfigArgs& config, const std::vector<std::string>& traces,
            const std::string& output_dir) {
  registry::Plan plan = load_plan(config.file, config.options, registry::Purpose::tool);
  print_warnings(plan.warnings);
  if (plan.handlers.empty()) throw ConfigError(config.file + ": it switches on no trace handler");
  // Never the run's own folder by default, where a handler could replace the traces being read.
  plan.output_dir = output_dir.empty() ? plan.output_dir / ("replay-" + runtime::unique_name())
                                       : std::filesystem::path(output_dir);

  std::optional<Replay> replay;
  std::exception_ptr refusal;
  for (const std::string& trace : traces) {
    formats::read_windows(trace, [&](const formats::SavedWindow& saved) {
      try {
        if (!replay && !refusal) replay.emplace(plan, saved.window.begin_ns);
      } catch (const ConfigError&) {
        refusal = std::current_exception();  // the failure is not the trace's
      }
      if (replay) replay->play(saved.window, saved.records);
    });
    if (refusal) std::rethrow_exception(refusal);
  }
  return replay && replay->close();
}

}  // namespace looptap::cli
