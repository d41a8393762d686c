// What looptap adds to a training step.
#include <dlfcn.h>

#include "kineto.hpp"
#include "mlp.hpp"

namespace bench {
namespace {

constexpr int steps_per_round = 20;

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
  for (int i = 0; i < 10; ++i) step();
  return time_of([&] {
    for (int i = 0; i < steps_per_round; ++i) step();
  });
}

void observed_step(looptap::Run& run, Mlp& mlp) {
  const auto step = run.step();
  mlp.step();
}

/// A run for each round, so that no hook is attached during the other cases.
std::function<double()> under(Mlp& mlp, const std::string& yaml) {
  return [&mlp, settings = config("run_name: r\n" + yaml)] {
    looptap::Run run(settings);
    looptap::watch(run, *mlp.model);
    return time_warm([&] { observed_step(run, mlp); });
  };
}

void print_background_time(Mlp& mlp, const char* name, const std::string& yaml) {
  constexpr int steps = 10'000;
  double own = 0;
  const double others = background_time_of([&] {
    looptap::Run run(config(yaml));
    looptap::watch(run, *mlp.model);
    own = time_of([&] {
      for (int i = 0; i < steps; ++i) observed_step(run, mlp);
    });
  });
  std::printf("Background threads, %s: %.0f ns a step, %.4f of the loop's time\n", name,
              others / steps, others / own);
}

}  // namespace

void compare_steps(Mlp& mlp) {
  const std::string nan = "debugging: {forward_hooks: [nan]}\n";
  const auto to_json = [](const std::string& module_spans, const std::string& handlers) {
    return "profiler: {prof_schedule: always, sys_prof_memory: on, sys_prof_disk: on, "
           "sys_prof_net: on, module_spans: " +
           module_spans + ", prof_trace_handlers: [" + handlers + "]}";
  };
  const std::string all_on = nan + to_json("on", "json, flight_recorder");
  const auto under_kineto = [&] {
    start_kineto();
    const double time = time_warm([&] { mlp.step(); });
    stop_kineto();
    return time;
  };
  compare({"An MLP step, in thread CPU time", 501, steps_per_round},
          {{"calling LibTorch directly", 0, [&] { return time_warm([&] { step_unhooked(mlp); }); }},
           {"hooks linked but off", 1.005, [&] { return time_warm([&] { mlp.step(); }); }},
           {"attached and skipping", 1.003,
            under(mlp, "profiler: {prof_schedule: {cyclic: {skip_first: 1e9}}}")},
           {"every step to JSON, with system counters", 1.01, under(mlp, to_json("off", "json"))},
           {"the same, with module spans", 1.03, under(mlp, to_json("on", "json"))},
           {"nan on everything", 1.05, under(mlp, nan)},
           {"JSON, counters, module spans, flight recorder, nan", 1.06, under(mlp, all_on)},
           {"Kineto alone", 0, under_kineto}});
  print_background_time(mlp, "every step to JSON", to_json("off", "json"));
  print_background_time(mlp, "all on", all_on);
}

}  // namespace bench
