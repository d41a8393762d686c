// What looptap adds to a training step.
#include <dlfcn.h>

#include "kineto.hpp"
#include "mlp.hpp"

namespace bench {
namespace {

constexpr int rounds = 1001;
constexpr int steps_per_round = 5;

/// LibTorch's own definition, which a program without looptap would call.
template <class Function>
Function* unhooked(const char* symbol) {
  void* address = dlsym(RTLD_NEXT, symbol);
  if (address == nullptr) throw std::runtime_error(std::string("no symbol ") + symbol);
  return reinterpret_cast<Function*>(address);
}

void step_unhooked(Mlp& mlp) {
  static const auto linear = unhooked<at::Tensor(nn::LinearImpl*, const at::Tensor&)>(
      "_ZN5torch2nn10LinearImpl7forwardERKN2at6TensorE");
  static const auto rectify =
      unhooked<at::Tensor(nn::ReLUImpl*, at::Tensor)>("_ZN5torch2nn8ReLUImpl7forwardEN2at6TensorE");
  mlp.update(
      linear(mlp.output.get(), rectify(mlp.relu.get(), linear(mlp.hidden.get(), mlp.inputs))));
}

/// The first steps of a round pay for whatever ran before them, and are left out.
double time_warm(const std::function<void()>& step) {
  for (int i = 0; i < 3; ++i) step();
  return time_of([&] {
    for (int i = 0; i < steps_per_round; ++i) step();
  });
}

void observed_step(looptap::Run& run, Mlp& mlp) {
  const auto step = run.step();
  mlp.step();
}

/// A run follows the loop's thread between its steps too, but not into a callback.
void compare_with_direct(Mlp& mlp, const Case& other, looptap::Run* run = nullptr) {
  double time = 0;
  const auto measure = [&] { time = time_warm([&] { step_unhooked(mlp); }); };
  if (run != nullptr) run->on("baseline", [&](const looptap::Event&) { measure(); });
  const auto direct = [&] {
    run != nullptr ? run->emit("baseline") : measure();
    return time;
  };
  compare({"An MLP step, in thread CPU time", rounds, steps_per_round},
          {{"calling LibTorch directly", 0, direct}, other});
}

/// One run for all rounds, since starting one slows the steps that follow by more than 1%.
void compare_under(Mlp& mlp, const char* name, double target, const std::string& yaml) {
  looptap::Run run(config(yaml));
  looptap::watch(run, *mlp.model);
  const auto step = [&] { observed_step(run, mlp); };
  compare_with_direct(mlp, {name, target, [&] { return time_warm(step); }}, &run);

  double own = 0;
  const double others = background_time_of([&] {
    own = time_of([&] {
      for (int i = 0; i < 5000; ++i) step();
    });
    run.close();
  });
  std::printf("%-52s %12s %7.3f\n", "other threads, to the loop's", "", others / own);
}

}  // namespace

void compare_steps(Mlp& mlp) {
  const std::string nan = "debugging: {forward_hooks: [nan]}\n";
  const auto to_json = [](const std::string& module_spans, const std::string& handlers) {
    return "profiler: {prof_schedule: always, sys_prof_memory: on, sys_prof_disk: on, "
           "sys_prof_net: on, module_spans: " +
           module_spans + ", prof_trace_handlers: [" + handlers + "]}";
  };
  const auto plain = [&] { return time_warm([&] { mlp.step(); }); };
  const auto under_kineto = [&] {
    start_kineto();
    const double time = plain();
    stop_kineto();
    return time;
  };
  compare_with_direct(mlp, {"hooks linked but off", 1.005, plain});
  compare_under(mlp, "attached and skipping", 1.003,
                "profiler: {prof_schedule: {cyclic: {skip_first: 1e9}}}");
  compare_under(mlp, "skipping, with the sampler", 1.01,
                "profiler: {prof_schedule: {cyclic: {skip_first: 1e9}}, sampler: on}");
  compare_under(mlp, "every step to JSON, with system counters", 1.01, to_json("off", "json"));
  compare_under(mlp, "JSON, counters, module spans", 1.03, to_json("on", "json"));
  compare_under(mlp, "nan on everything", 1.05, nan);
  compare_under(mlp, "JSON, counters, module spans, flight recorder, nan", 1.06,
                nan + to_json("on", "json, flight_recorder"));
  compare_with_direct(mlp, {"Kineto alone", 0, under_kineto});
}

}  // namespace bench
