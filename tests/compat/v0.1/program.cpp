// A program that uses the public API of release 0.1. It made run/, with run/resolved_config.yaml.
#include <torch/nn.h>
#include <torch/optim.h>

#include <cstdio>
#include <looptap/torch.hpp>

namespace release_0_1 {

struct Net : torch::nn::Module {
  torch::nn::Linear layer = register_module("layer", torch::nn::Linear(2, 1));

  at::Tensor forward(const at::Tensor& x) {
    LOOPTAP_FORWARD(x);
    return looptap::tap("result", layer(x));
  }
};

void train(looptap::Run& run, Net& net, torch::optim::Optimizer& optimizer) {
  for (auto e = run.position().epoch; e < run.config().variable("epochs", 2) && !run.should_stop();
       ++e) {
    looptap::Epoch epoch = run.epoch(2);
    for (int i = 0; i < 2; ++i) {
      const at::Tensor x = torch::randn({4, 2});
      looptap::Step step = run.step();
      step.count(4, 8);
      LOOPTAP_SPAN(run, "work", "category");
      optimizer.zero_grad();
      looptap::Scope forward = run.phase(looptap::Phase::forward);
      const at::Tensor loss = torch::mse_loss(net.forward(x), x.sum(1, true));
      forward.end();
      looptap::backward(run, loss);
      optimizer.step();
      run.log("loss", loss.item<double>());
    }
    epoch.end([&] { run.emit("evaluated", {{"epoch", e}}); });
  }
}

// These two only have to compile and link.

void use_the_run(const std::filesystem::path& file) {
  const looptap::Cluster cluster{
      .ranks = looptap::Ranks{0, 1, 0, 1, 0},
      .meet = [](const std::string& text, const looptap::Ranks&) { return text; }};
  const looptap::ConfigOptions options{.section = "a", .experiment = "b", .set = {"c=d"}};
  const looptap::Run idle;
  const looptap::Run by_file(file, options);
  const looptap::Run by_config(looptap::Config::load(file, options), cluster);
  looptap::Config::parse("", options).has_variable("x");
  looptap::Config::restore(file, "config.json").variable<double>("x");
  looptap::Config::from_env();
  looptap::Run run = looptap::Run::from_env(cluster);
  run.resume({.epoch = 1, .batch = 2});
  run.epoch().pause();
  run.on("*", [](const looptap::Event& event) { event.args().text("name"); },
         {.name = "mine", .guard = true});
  run.span("a", "b").end();
  run.instant("a", "b");
  run.counter("a", 1, "b");
  looptap::Marker marker = run.marker("m", {.categories = {"c"},
                                            .actions = {looptap::Action::active},
                                            .record_instant_on_start = true,
                                            .record_instant_on_finish = true});
  marker.start();
  marker.counter({{"used", 3}});
  marker.instant();
  marker.span().end();
  run.marker("m").finish();
  run.logger().set_level(looptap::LogLevel::debug);
  run.logger().critical(run.name() + run.folder().string());
  run.describe(looptap::auto_device(looptap::GpuMetric::utilization));
  run.save_config({{"seed", run.seed().value_or(0)},
                   {"rank", run.ranks().rank},
                   {"on", run.is_recording()},
                   {"gpu", looptap::gpu_memory_map().at(0).used_bytes},
                   {"bytes", looptap::get_bytes("1", "KB")}},
                  "mine.json");
  run.request_stop("why");
  run.close();
}

void use_the_tools(looptap::Run& run, const std::shared_ptr<Net>& net,
                   torch::optim::Optimizer& optimizer, const at::Tensor& x) {
  const looptap::ModuleFilter filter = [](const looptap::ModuleInfo& info) {
    return info.module != nullptr && info.path != info.type;
  };
  looptap::HookHandle handle = looptap::register_forward_hooks(
      *net, [](const looptap::ModuleCall& call) { call.outputs().at(0).tensor.print(); }, filter);
  handle.never_fired();
  handle = looptap::register_nan_hooks(*net, true, filter);
  looptap::register_print_forward_hooks(*net, true, filter).remove();
  const looptap::DeterminismGuard guard;
  looptap::DumpContext dump(
      "dumps", *net, {.buffer_steps = 1, .max_memory = 1, .overwrite = true, .filter = filter});
  dump.setup_hooks(*net);
  dump.wrap([&] { net->forward(x); })();
  dump.enable_collection();
  dump.disable_collection();
  dump.flush();
  looptap::inspect(net, x,
                   {.number_of_iterations = 1,
                    .warmup_iterations = 0,
                    .min_depth = 0,
                    .max_depth = 1,
                    .backward = false})
      .get_modules(0.1, 1);
  looptap::inspect([&](const at::Tensor& input) { return net->forward(input); }, {{"net", *net}}, x)
      .describe();

  looptap::watch(run, x, "x");
  looptap::unwatch(run, optimizer);
  looptap::watch_state(run, "state", [] { return c10::IValue(1); }, [](const c10::IValue&) {});
  looptap::log_histogram(run, "x", x);
  looptap::request_checkpoint(run, true);
  looptap::save_checkpoint(run, "mine.pt");
  looptap::restore_checkpoint(run, looptap::latest_checkpoint(run.folder()).value_or(""));
  looptap::load_state_dict(*net, looptap::best_checkpoint(run.folder()).value_or(""));
  looptap::read_checkpoint("mine.pt");

  const looptap::Criterion loss = [](const at::Tensor& a, const at::Tensor& b) { return a - b; };
  looptap::Trainer trainer(
      run, net, optimizer, loss,
      {.device = "cpu", .grad_accum = 2, .metrics = {{"m", loss}}, .progress_bar = false});
  const looptap::Batches data = looptap::tensor_batches(x, x, 2, 17);
  trainer.fit(data, {.epochs = 1, .steps = 1, .eval = data, .eval_every_steps = 1});
  trainer.evaluate(data);
  trainer.predict(data).to(trainer.device()).add_(trainer.state().loss);
}

}  // namespace release_0_1

namespace scenario {

void as_of_0_1(looptap::Run& run) {
  release_0_1::Net net;
  torch::optim::Adam optimizer(net.parameters(), 0.1);
  std::int64_t attempts = 0;
  looptap::watch(run, net);
  looptap::watch(run, optimizer);
  looptap::watch_state(run, "attempts", attempts);
  run.position();
  ++attempts;
  release_0_1::train(run, net, optimizer);
  std::printf("attempt %ld, bias %.6f\n", attempts, net.layer->bias.item<double>());
}

}  // namespace scenario
