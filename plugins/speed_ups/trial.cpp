// Times a stretch of steps for `looptap tune`, and then ends the process.
#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <looptap/plugin.hpp>

namespace {

using looptap::Event;
using Clock = std::chrono::steady_clock;

struct Trial : looptap::Callback {
  std::int64_t from_step = 3;
  std::optional<std::int64_t> to_step;
  double seconds = 1;

  static void describe(looptap::Spec<Trial>& spec) {
    spec.summary("For `looptap tune`: times some steps, and then kills the process.");
    spec.option("from_step", &Trial::from_step, "The first step that is timed.").min(1);
    spec.option("to_step", &Trial::to_step, "The first that is not.").min(2);
    spec.option("seconds", &Trial::seconds,
                "It also ends after this long, if it has timed 5 steps.")
        .min(0);
  }

  void start() override {
    // Full steps would add to the time of a short step, so it asks for only a few.
    take_full_steps_only();
    on("fit_start", [this](const Event&) { begin(); });
    on("calls_forgotten", [this](const Event&) { begin(); });
    on("batch_end", [this](const Event& event) { end_step(event.position()); });
  }

  void close() override {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    const Mark first = first_.value_or(last_);
    host().record("trial", {{"to_step", last_.step},
                            {"steps", last_.step - first.step},
                            {"seconds", last_.seconds - first.seconds},
                            {"peak_bytes", usage.ru_maxrss * 1024},
                            {"is_cut_off", is_cut_off_},
                            {"description", host().run().description}});
  }

 private:
  struct Mark {
    std::int64_t step = 0;
    double seconds = 0;
  };

  void begin() {
    first_.reset();
    mark_at(from_step);
  }

  void mark_at(std::int64_t step) {
    next_ = std::min(step, to_step.value_or(step));
    host().request_full_step(next_ - 1);
  }

  void end_step(const looptap::Position& position) {
    constexpr std::int64_t fewest_steps = 5;
    const std::int64_t done = position.batch;
    if (done < next_ || is_cut_off_) return;
    last_ = {done, position.total_wct};
    const Mark first = first_.value_or(last_);
    is_cut_off_ = done >= to_step.value_or(INT64_MAX) ||
                  (done - first.step >= fewest_steps && last_.seconds - first.seconds >= seconds);
    if (!first_ || is_cut_off_) last_.seconds += wait_for_device();
    if (!first_) first_ = last_;
    if (!is_cut_off_) return mark_at(done + 1 + ((done - first.step) / 6));
    // At any other signal, the program might save this short run over a checkpoint of its own.
    host().extension<looptap_flight>(LOOPTAP_FLIGHT).close_and_raise(host().abi(), SIGKILL);
  }

  /// Returns the seconds by which an accelerator was behind the host.
  double wait_for_device() const {
    const looptap::Parameters all = parameters();
    if (all.begin() == all.end()) return 0;
    const looptap::TensorRef first = all.ref(all.begin()->value);
    if (first.info().is_on_accelerator == 0) return 0;
    const Clock::time_point began = Clock::now();
    first.statistics();
    return std::chrono::duration<double>(Clock::now() - began).count();
  }

  std::int64_t next_ = 0;
  std::optional<Mark> first_;
  Mark last_;
  bool is_cut_off_ = false;
};

}  // namespace

LOOPTAP_PLUGIN(Trial, "trial")
