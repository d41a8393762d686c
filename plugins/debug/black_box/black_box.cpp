// Says where a job has crashed, and where it hangs.
#include <unistd.h>

#include <fstream>
#include <looptap/plugin/files.hpp>
#include <looptap/plugin/threads.hpp>

#include "debug/black_box/handlers.hpp"
#include "debug/black_box/stall_watch.hpp"
#include "debug/black_box/threads.hpp"
#include "debug/black_box/watchdog.hpp"
#include "support/stacks/places.hpp"
#include "support/system/thread_id.hpp"

namespace {

using namespace looptap;
using namespace looptap::plugins;
using nlohmann::json;
using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr Seconds look_interval{0.25};
constexpr std::int64_t steps_kept = 200;
constexpr int status_of_hang = 124;  // as `timeout` has it

struct BlackBox : looptap::Callback {
  double hang_seconds = 60;
  double hang_factor = 10;
  bool end_on_hang = false;

  static void describe(looptap::Spec<BlackBox>& spec) {
    spec.summary(
        "Says in which step and line a job has crashed, where it stalls, or where each thread "
        "hangs.");
    spec.needs(LOOPTAP_FLIGHT);
    spec.writes_files();
    spec.answers_at_once();
    spec.option("hang_seconds", &BlackBox::hang_seconds,
                "A job hangs once no step has ended for this long.")
        .min(0.5);
    spec.option("hang_factor", &BlackBox::hang_factor,
                "It must also be this many times the run's usual step.")
        .min(1);
    spec.option("end_on_hang", &BlackBox::end_on_hang,
                "End a job that hangs, with status 124, so that its scheduler can restart it.");
    spec.command("stacks", &BlackBox::print_stacks, "Prints each thread's open spans and stack.");
  }

  void start() override {
    flight_ = &host().extension<looptap_flight>(LOOPTAP_FLIGHT);
    looptap::throw_if_failed(flight_->keep(host().abi(), steps_kept));
    handlers_ = std::make_unique<EndingHandlers>(host());
    // A plugin that is switched on in a running job hears of no fit's start.
    on("fit_start", [this](const looptap::Event&) { arm(); });
    on("init", [this](const looptap::Event& event) {
      if (event.position().batch > event.position().first_batch) arm();
    });
    on("fit_end", [this](const looptap::Event&) { disarm(); });
    on("graph_captured", [this](const looptap::Event&) {
      has_graph_ = true;
      host().record("graphs", {{"has_update", true}});
    });
    on("before_checkpoint",
       [this](const looptap::Event& event) { saves_at_ = event.position().batch; });
  }

  void close() override {
    ticker_.reset();
    stall_ticker_.reset();
    handlers_.reset();
  }

 private:
  // ---- On the loop's thread ----

  void arm() {
    handlers_->take_all();
    ticker_.reset();
    stall_ticker_.reset();
    first_thread_ = looptap::this_thread_id();
    watchdog_ = {look_interval.count(), hang_seconds, hang_factor, progress().batch};
    looked_at_ = Clock::now();
    ticker_ = std::make_unique<looptap::Ticker>("watchdog", look_interval, [this] { tick(); });
    stall_ticker_.emplace("stalls", StallWatch::short_interval,
                          [watch = StallWatch(host())]() mutable { return watch.look(); });
  }

  /// A loop that comes to its end has not hung, however long the program took after its last step.
  void disarm() {
    ticker_.reset();
    stall_ticker_.reset();
    if (!hang_.is_null()) take_back();
  }

  // ---- On any thread ----

  looptap_progress progress() const {
    looptap_progress now;
    flight_->progress(host().abi(), &now);
    if (now.loop_thread == 0) now.loop_thread = first_thread_;
    return now;
  }

  static json moment_of(const looptap_progress& now) {
    return {{"step", now.batch}, {"is_in_step", now.is_in_step != 0}, {"share", now.share}};
  }

  void print_stacks(const looptap::CommandRequest& request) {
    const looptap_progress now = progress();
    const looptap::RunInfo& run = host().run();
    request.answer(
        {{"stacks", fmt::format("{} is {}\n{}",
                                run.world_size > 1 ? fmt::format("rank {}", run.rank) : "the job",
                                step_in_words(moment_of(now)),
                                threads_in_words(describe_threads(host(), now.loop_thread)))}});
  }

  // ---- On the watchdog's thread ----

  void tick() noexcept {
    try {
      const looptap_progress now = progress();
      const Clock::time_point time = Clock::now();
      const bool is_evaluating =
          std::string_view(now.share) == "eval" || std::string_view(now.share) == "inference";
      const bool may_take_long = is_evaluating || (saves_at_ == now.batch && now.is_in_step == 0);
      const bool has_advanced =
          watchdog_.look({Seconds(time - std::exchange(looked_at_, time)).count(), now.batch,
                          is_excused(now, may_take_long), may_take_long});
      if (has_advanced && !hang_.is_null()) take_back();
      // A replay makes no step, and may follow steps of other models.
      if (hang_.is_null() && watchdog_.hangs() && !has_graph_) raise_hang(now);
    } catch (const std::exception& error) {
      if (!std::exchange(has_failed_, true)) host().warning(error.what());
    }
  }

  bool is_excused(const looptap_progress& now, bool may_take_long) {
    constexpr std::int64_t bytes_of_a_save = 1 << 20;
    const looptap_progress before = std::exchange(seen_, now);
    if (now.batch != before.batch) return work_.reset(), false;
    const ThreadWork work = ThreadWork::of(now.loop_thread);
    const ThreadWork since = work_.value_or(work);
    const bool advances = now.evaluated != before.evaluated ||
                          work.bytes_written - since.bytes_written >= bytes_of_a_save ||
                          (may_take_long && work.cpu_seconds - since.cpu_seconds > 0.1 &&
                           !is_in_device_wait(host(), now.loop_thread));
    work_ = advances ? work : since;
    if (host().run().world_size == 1) return advances;
    return excuses_other_ranks(advances) || advances;
  }

  /// The other ranks wait while one evaluates or saves. They learn of that through a file.
  bool excuses_other_ranks(bool advances) {
    const std::filesystem::path file = std::filesystem::path(host().run().folder) / "control/busy";
    if (advances) {
      const std::string time = std::to_string(Clock::now().time_since_epoch().count());
      if (++excused_looks_ % 2 == 0) looptap::write_atomically(file, time);
      return false;
    }
    std::string latest;
    std::ifstream(file) >> latest;
    return std::exchange(busy_mark_, latest) != latest;
  }

  void raise_hang(const looptap_progress& now) {
    hang_ = moment_of(now);
    hang_.update({{"version", 1},
                  {"started_ns", host().run().start_ns},
                  {"seconds", watchdog_.still_seconds()},
                  {"outcome", end_on_hang ? "ended" : "stuck"},
                  {"threads", json::array()}});
    hang_["threads"] = describe_threads(host(), now.loop_thread);
    const std::string message =
        fmt::format("no step has ended for {}; the job is {}",
                    looptap::show_time(watchdog_.still_seconds() * 1e9), step_in_words(hang_));
    const char* path = nullptr;
    const char* failure = flight_->save(host().abi(), "hang", message.c_str(), &path);
    const std::string trace = failure == nullptr ? path : "";
    host().warning(message + "\n" + threads_in_words(hang_.at("threads")) + "\n" +
                   (trace.empty() ? "its last steps could not be written" : "wrote " + trace));
    save_hang();
    if (!trace.empty()) looptap::announce(host(), trace, false);
    host().emit("hang", {{"step", now.batch}, {"seconds", watchdog_.still_seconds()}});
    if (end_on_hang) end_job();
  }

  void end_job() const {
    // A launcher ends all ranks once one has gone, and the others have yet to say where they are.
    if (host().run().world_size > 1) std::this_thread::sleep_for(std::chrono::seconds(5));
    host().error("the job is ended, as end_on_hang asks");
    _exit(status_of_hang);
  }

  void take_back() {
    hang_["outcome"] = "went_on";
    host().info("the job has gone on, so that was no hang");
    save_hang();
    hang_ = nullptr;
  }

  void save_hang() const {
    const looptap::RunInfo& run = host().run();
    try {
      looptap::write_atomically(
          std::filesystem::path(run.folder) / ("hang" + looptap::rank_suffix(run.rank) + ".json"),
          hang_.dump(-1, ' ', false, json::error_handler_t::replace) + "\n");
    } catch (const std::system_error& error) {
      host().warning(error.what());  // a full disk may be why it hangs
    }
  }

  const looptap_flight* flight_ = nullptr;
  std::unique_ptr<EndingHandlers> handlers_;
  std::atomic<std::int64_t> first_thread_{getpid()};
  std::atomic<std::int64_t> saves_at_{-1};
  std::atomic<bool> has_graph_{false};

  // For the watchdog's thread, while there is one.
  Watchdog watchdog_{0, 0, 0, 0};
  Clock::time_point looked_at_;
  looptap_progress seen_;
  std::optional<ThreadWork> work_;  // as the loop last advanced
  std::int64_t excused_looks_ = 0;
  std::string busy_mark_;
  json hang_;  // null unless the job hangs
  bool has_failed_ = false;
  std::unique_ptr<looptap::Ticker> ticker_;
  std::optional<looptap::Ticker> stall_ticker_;
};

}  // namespace

LOOPTAP_PLUGIN(BlackBox, "black_box")
