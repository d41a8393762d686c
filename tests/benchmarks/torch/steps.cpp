// What looptap adds to a training step.
#include <dlfcn.h>
#include <torch/csrc/autograd/anomaly_mode.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/pooling.h>
#include <torch/optim/adam.h>

#include <csignal>
#include <fstream>
#include <thread>

#include "kineto.hpp"
#include "mlp.hpp"
#include "torch/interpose/observers.hpp"

namespace bench {
namespace {

struct Problem {
  Method method;
  nn::Module& model;
  std::function<void()> step;
  std::function<void()> direct_step;
};

/// The demo's model and optimizer.
struct Cnn {
  at::Tensor inputs = torch::randn({64, 1, 28, 28});
  at::Tensor labels = torch::randint(10, {64}, torch::kLong);
  nn::Sequential model{nn::Conv2d(nn::Conv2dOptions(1, 16, 3).padding(1)),
                       nn::ReLU(),
                       nn::MaxPool2d(2),
                       nn::Conv2d(nn::Conv2dOptions(16, 32, 3).padding(1)),
                       nn::ReLU(),
                       nn::MaxPool2d(2),
                       nn::Flatten(),
                       nn::Linear(32 * 7 * 7, 10)};
  torch::optim::Adam optimizer{model->parameters(), 1e-6};

  void step() {
    optimizer.zero_grad();
    nn::functional::cross_entropy(model->forward(inputs), labels).backward();
    optimizer.step();
  }
};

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
double time_warm(const Method& method, const std::function<void()>& step) {
  for (int i = 0; i < std::min(method.repeats_per_round, 3); ++i) step();
  return time_of([&] {
    for (int i = 0; i < method.repeats_per_round; ++i) step();
  });
}

/// Switches off what observes the whole process, so that the baseline does not pay for it.
void unobserved(const std::function<void()>& work) {
  sigset_t samples{};
  sigaddset(&samples, SIGURG);
  pthread_sigmask(SIG_BLOCK, &samples, nullptr);
  using looptap::interpose::Layer;
  const auto* values = set_observer(Layer::values, nullptr);
  const auto* memory = set_observer(Layer::memory, nullptr);
  work();
  set_observer(Layer::memory, memory);
  set_observer(Layer::values, values);
  pthread_sigmask(SIG_UNBLOCK, &samples, nullptr);
}

/// A run follows the loop's thread between its steps too, but not into a callback.
void compare_with_direct(const Problem& problem, const Case& other, looptap::Run* run = nullptr) {
  if (!is_chosen(other.name)) return;
  double time = 0;
  const auto measure = [&] {
    unobserved([&] { time = time_warm(problem.method, problem.direct_step); });
  };
  if (run != nullptr) run->on("baseline", [&](const looptap::Event&) { measure(); });
  const auto direct = [&] {
    run != nullptr ? run->emit("baseline") : measure();
    return time;
  };
  compare(problem.method, {{"calling LibTorch directly", 0, direct}, other});
}

/// One run for all rounds, since starting one slows the steps that follow by more than 1%.
void compare_under(const Problem& problem, const char* name, double target,
                   const std::string& yaml) {
  if (!is_chosen(name)) return;
  looptap::Run run(config(yaml));
  looptap::watch(run, problem.model);
  const auto step = [&] {
    const auto scope = run.step();
    problem.step();
  };
  compare_with_direct(problem, {name, target, [&] { return time_warm(problem.method, step); }},
                      &run);

  double own = 0;
  const double others = background_time_of([&] {
    own = time_of([&] {
      for (int i = 0; i < problem.method.rounds * problem.method.repeats_per_round; ++i) step();
    });
  });
  std::printf("%-52s %12s %7.3f\n", "other threads, to the loop's", "", others / own);
}

/// Both runs record every span, and one also copies them to its flight file.
void compare_flight_file(Mlp& mlp, const Method& method) {
  if (!is_chosen("flight file")) return;
  const std::string recording =
      "infer: false\nprofiler: {prof_schedule: {always: {save_every: 0}}, sys_prof_cpu: off, "
      "prof_trace_handlers: [flight_recorder]}";
  looptap::Run with(config(recording));
  looptap::Run without(config("infer: false\nplugin_paths: [" TEST_PLUGINS
                              "]\nprofiler: {prof_schedule: {always: {save_every: 0}}, "
                              "sys_prof_cpu: off, prof_trace_handlers: [unruly]}"));
  const auto in_spans = [](looptap::Run& run, const auto& body) {
    LOOPTAP_SPAN(run, "outer");
    LOOPTAP_SPAN(run, "inner");
    body();
  };
  const auto step_of = [&](looptap::Run& run) {
    return time_warm(method, [&] {
      const auto scope = run.step();
      at::Tensor x;
      in_spans(run, [&] { x = mlp.hidden(mlp.inputs); });
      in_spans(run, [&] { x = mlp.relu(x); });
      in_spans(run, [&] { x = mlp.output(x); });
      in_spans(run, [&] { x = nn::functional::cross_entropy(x, mlp.labels); });
      in_spans(run, [&] { mlp.optimizer.zero_grad(); });
      in_spans(run, [&] { x.backward(); });
      in_spans(run, [&] { mlp.optimizer.step(); });
      run.log("loss", 1);
    });
  };
  compare(method, {{"recording 16 spans a step", 0, [&] { return step_of(without); }},
                   {"the same, with the flight file", 1.005, [&] { return step_of(with); }}});
}

void compare_allocations() {
  if (!is_chosen("memory")) return;
  constexpr int tensors = 2000;
  const auto allocate = [] {
    for (int i = 0; i < tensors; ++i) at::empty({64});
  };
  const looptap::Run run(config("callbacks: [memory]"));
  for (const bool has_rival : {false, true}) {
    const auto measure = [&] {
      std::jthread rival([&](const std::stop_token& stop) {
        while (has_rival && !stop.stop_requested()) at::empty({64});
      });
      return time_of(allocate);
    };
    double time = 0;
    const auto bare = [&] {
      unobserved([&] { time = measure(); });
      return time;
    };
    const auto under_kineto = [&] {
      start_kineto({at::RecordScope::USER_SCOPE}, true);
      bare();
      stop_kineto();
      return time;
    };
    compare(
        {has_rival ? "The same, beside another thread that does so" : "Making and freeing a tensor",
         51, tensors},
        {{"LibTorch alone", 0, bare},
         {"memory", 0, measure},
         {"Kineto's profile_memory", 0, under_kineto}});
  }
}

void compare_peers(Problem problem) {
  const auto plain = [&] { return time_warm(problem.method, problem.step); };
  const auto under_kineto = [&] {
    start_kineto();
    const double time = plain();
    stop_kineto();
    return time;
  };
  compare_with_direct(problem, {"Kineto alone", 0, under_kineto});
  const auto with_memory = [&] {
    start_kineto({}, true);
    const double time = plain();
    stop_kineto();
    return time;
  };
  compare_with_direct(problem, {"Kineto with profile_memory", 0, with_memory});
  const auto in_anomaly_mode = [&] {
    torch::autograd::AnomalyMode::set_enabled(true);
    const double time = plain();
    torch::autograd::AnomalyMode::set_enabled(false);
    return time;
  };
  problem.method.rounds = 21;
  compare_with_direct(problem, {"LibTorch's anomaly mode alone", 0, in_anomaly_mode});
}

}  // namespace

void compare_steps(Mlp& mlp) {
  const std::string nan = "debugging: {forward_hooks: [nan]}\n";
  const std::string skipping = "profiler: {prof_schedule: {cyclic: {skip_first: 1e9}}";
  const auto to_json = [](const std::string& options) {
    return "profiler: {prof_schedule: always, prof_trace_handlers: [json], " + options + "}";
  };
  std::ifstream file(CHECKUP);
  const std::string checkup(std::istreambuf_iterator<char>(file), {});

  const Problem brief{{"An MLP step, in thread CPU time", 1001, 5},
                      *mlp.model,
                      [&] { mlp.step(); },
                      [&] { step_unhooked(mlp); }};
  // A round must hold its share of what comes only now and then, or the median would hide it.
  Problem whole = brief;
  whole.method = {brief.method.title, 201, 48};
  compare_with_direct(
      brief, {"hooks linked but off", 1.005, [&] { return time_warm(brief.method, brief.step); }});
  compare_under(brief, "attached and skipping", 1.003, skipping + "}");
  compare_under(brief, "the same, with infer: false", 1.003, skipping + "}\ninfer: false");
  compare_under(whole, "skipping, with the sampler", 1.01, skipping + ", sampler: on}");
  compare_under(
      brief, "every step to JSON, with system counters", 1.01,
      to_json("sys_prof_memory: on, sys_prof_disk: on, sys_prof_net: on, module_spans: off"));
  compare_under(brief, "module spans to JSON", 1.02, to_json("module_spans: on"));
  compare_under(brief, "module spans, with infer: false", 1.02, to_json("") + "\ninfer: false");
  compare_under(whole, "nan, with operator and line", 1.03, nan);
  compare_under(whole, "nan, with infer: false", 1.03, nan + "infer: false");
  compare_under(brief, "nan, with raise_exception", 0,
                "debugging: {forward_hooks: [nan: {raise_exception: on}]}");
  compare_under(brief, "nan, with operators: true", 0,
                "debugging: {forward_hooks: [nan: {operators: on}]}");
  compare_under(brief, "memory, with infer: false", 1.01, "{callbacks: [memory], infer: false}");
  compare_under(whole, "the built-in config", 1.05, checkup);
  compare_under(whole, "black_box, with infer: false", 0, "{callbacks: [black_box], infer: false}");
  compare_flight_file(mlp, brief.method);
  compare_allocations();
  compare_peers(brief);

  Cnn cnn;
  const auto step = [&] { cnn.step(); };
  compare_under({{"A step of the demo's CNN, in thread CPU time", 101, 2}, *cnn.model, step, step},
                "the built-in config, on the CNN", 1.03, checkup);
}

}  // namespace bench
