// Spans, writing, and the stall at a window's end, beside LibTorch's own profiler.
#include "kineto.hpp"

#include "mlp.hpp"

namespace bench {
namespace {

constexpr int events = 20'000;
constexpr int steps_in_window = 50;

void kineto_scopes() {
  for (int i = 0; i < events; ++i) {
    RECORD_USER_SCOPE("span");
  }
}

void our_spans(const looptap::Run& run) {
  for (int i = 0; i < events; ++i) {
    LOOPTAP_SPAN(run, "span");
  }
}

void compare_spans() {
  looptap::Run run(recording_config("{always: {save_every: 0}}"));
  const auto step = run.step();
  const auto theirs = [] {
    start_kineto({at::RecordScope::USER_SCOPE});
    const double time = time_of(kineto_scopes);
    stop_kineto();
    return time;
  };
  compare(
      {"A recorded span, in thread CPU time", 21, events},
      {{"Kineto's user scope", 0, theirs}, {"LOOPTAP_SPAN", 0.1, timed([&] { our_spans(run); })}});
}

void compare_writing() {
  const auto theirs = [] {
    start_kineto({at::RecordScope::USER_SCOPE});
    kineto_scopes();
    const auto result = stop_kineto();
    return time_of([&] { result->save("kineto.json"); });
  };
  const auto ours = [](const std::string& options) {
    return [settings =
                config("{run_name: r, profiler: {sys_prof_cpu: off, prof_trace_handlers: [json: " +
                       options + "]}}")] {
      return background_time_of([&] {
        looptap::Run run(settings);
        run.step().end();  // the warm-up
        const auto step = run.step();
        our_spans(run);
      });
    };
  };
  compare({"Writing an event, in CPU time", 21, events},
          {{"Kineto's save", 0, theirs},
           {"json, from the recorder's buffer to the file", 0.25,
            ours("{merged_trace_filename: null}")},
           {"the same, and to the merged file", 0, ours("{}")}});
}

/// The time that the end of the window's last step takes.
std::function<double()> stall_under(Mlp& mlp, const std::string& operators) {
  const std::string schedule =
      "{cyclic: {warmup: 0, active: " + std::to_string(steps_in_window) + "}}";
  return [&mlp, settings = config("{run_name: r, profiler: {prof_schedule: " + schedule +
                                  ", torch_prof_enabled: " + operators + "}}")] {
    looptap::Run run(settings);
    looptap::watch(run, *mlp.model);
    double stall = 0;
    for (int i = 0; i < steps_in_window; ++i) {
      auto step = run.step();
      mlp.step();
      stall = time_of([&] { step.end(); }, CLOCK_MONOTONIC);
    }
    return stall;
  };
}

void compare_stalls(Mlp& mlp) {
  const auto warm_step = [&] {
    for (int i = 0; i < 10; ++i) mlp.step();
    return time_of([&] { mlp.step(); }, CLOCK_MONOTONIC);
  };
  compare({"The loop's stall when a window of 50 steps closes, in wall time", 51},
          {{"an MLP step", 0, warm_step}, {"with our own spans", 0.1, stall_under(mlp, "off")}});
  const auto theirs = [&] {
    start_kineto();
    for (int i = 0; i < steps_in_window; ++i) mlp.step();
    decltype(stop_kineto()) result;  // freed outside the time
    return time_of([&] { (result = stop_kineto())->save("kineto.json"); }, CLOCK_MONOTONIC);
  };
  compare({"The same with operators, in wall time", 21},
          {{"Kineto's stop and save", 0, theirs}, {"ours", 0.6, stall_under(mlp, "on")}});
}

/// Before and after cannot be interleaved, so each step is set against a matrix product beside it.
void compare_around_a_window(Mlp& mlp) {
  const auto relative_step = [&] {
    const auto product = [&] { mlp.inputs.mm(mlp.hidden->weight.detach().t()); };
    std::vector<double> ratios(500);
    for (double& ratio : ratios) ratio = time_of([&] { mlp.step(); }) / time_of(product);
    return median(ratios);
  };
  relative_step();
  const double first = relative_step();
  const double second = relative_step();
  stall_under(mlp, "on")();
  std::printf("\nSteps after a window of operators, to those before: %.3f (noise: %.3f)\n",
              relative_step() / second, second / first);
}

}  // namespace

void compare_with_kineto(Mlp& mlp) {
  compare_around_a_window(mlp);
  compare_spans();
  compare_writing();
  compare_stalls(mlp);
}

}  // namespace bench
