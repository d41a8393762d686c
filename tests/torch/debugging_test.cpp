#include <torch/nn.h>

#include <fstream>
#include <thread>

#include "problem.hpp"

namespace test {
namespace {

namespace nn = torch::nn;

std::string printed_on_stdout(const std::function<void()>& body) {
  const Sandbox box;
  std::fflush(stdout);
  const int real = dup(STDOUT_FILENO);
  dup2(STDERR_FILENO, STDOUT_FILENO);
  body();
  dup2(real, STDOUT_FILENO);
  close(real);
  return box.printed();
}

TEST_CASE("print_forward, in code and from the config") {
  nn::Sequential model(nn::Identity(), nn::Flatten(nn::FlattenOptions().start_dim(0)));
  const at::Tensor x = torch::full({1, 2}, 7);
  const std::string line =
      "Module: Flatten, Path: 1, Input shapes: [[1, 2]], Output shapes: [[2]]\n";
  const auto in_code = [&](bool shape_only) {
    const auto handle = looptap::register_print_forward_hooks(
        *model, shape_only,
        [](const looptap::ModuleInfo& module) { return module.type == "Flatten"; });
    return printed_on_stdout([&] { model->forward(x); });
  };
  CHECK(in_code(true) == line);
  CHECK(in_code(false).starts_with(line + ">>> Input:\n 7  7\n"));
  CHECK(has(in_code(false), ">>> Output:\n 7\n 7\n"));
  SUBCASE("a sparse tensor is printed as its entries") {
    nn::Sequential identity(nn::Identity{});
    const auto handle = looptap::register_print_forward_hooks(*identity, false);
    const at::Tensor sparse = torch::eye(300).to_sparse();
    for (const at::Tensor& given : {sparse, sparse.to_sparse_csr()}) {
      const std::string text = printed_on_stdout([&] { identity->forward(given); });
      CHECK(has(text, "indices"));
      CHECK(text.size() < 300 * 300);
    }
  }

  const auto from_config = [&](const std::string& shape_only) {
    const Sandbox box;
    looptap::Run run(
        box.config("debugging: {forward_hooks: [print_forward: {module_filter: '1', "
                   "schedule: {cyclic: {skip_first: 1, warmup: 0, active: 1}}, print_shape_only: " +
                   shape_only + "}]}"));
    looptap::watch(run, *model);
    return printed_on_stdout([&] {
      for (int i = 0; i < 3; ++i) {
        model->forward(x);  // outside a step
        const auto step = run.step();
        model->forward(x);
      }
    });
  };
  CHECK(from_config("true") == "Step: 1, " + line);
  CHECK(has(from_config("false"), ">>> Output:"));
}

TEST_CASE("determinism is switched on, and each setting is put back exactly") {
  at::Context& context = at::globalContext();
  const auto settings = [&] {
    const char* workspace = std::getenv("CUBLAS_WORKSPACE_CONFIG");
    return c10::str(context.deterministicCuDNN(), context.benchmarkCuDNN(),
                    context.deterministicAlgorithms(), context.deterministicAlgorithmsWarnOnly(),
                    workspace != nullptr ? workspace : "unset");
  };
  const looptap::DeterminismGuard leaves_other_tests_alone;
  context.setDeterministicCuDNN(false);
  context.setBenchmarkCuDNN(true);
  context.setDeterministicAlgorithms(true, true);
  unsetenv("CUBLAS_WORKSPACE_CONFIG");
  {
    const looptap::DeterminismGuard guard;
    CHECK(settings() == "1010:4096:8");
  }
  CHECK(settings() == "0111unset");

  setenv("CUBLAS_WORKSPACE_CONFIG", ":16:8", 1);
  const Sandbox box;
  looptap::Run run(box.config("debugging: {enable_determinism: true}"));
  CHECK(settings() == "1010:4096:8");
  run.close();
  CHECK(settings() == "0111:16:8");
}

TEST_CASE("a DumpContext as a scope, around a callable, and by hand") {
  const Sandbox box;
  Problem problem;
  const auto pass = [&](int result) {
    looptap::tap("scores", problem.model->forward(problem.inputs) * 2).sum().backward();
    return result;
  };
  const auto contents = [&](const std::string& name) {
    std::ifstream file(box.folder() / "d" / name, std::ios::binary);
    return std::string(std::istreambuf_iterator<char>(file), {});
  };
  {
    looptap::DumpContext dump(box.folder() / "d", *problem.model, {.buffer_steps = 2});
    pass(0);  // not collected
    dump.flush();
    CHECK(box.files("d").empty());
    {
      const auto step = dump.scope();
      pass(0);
    }
    CHECK(dump.wrap(pass)(7) == 7);
    dump.enable_collection();
    pass(0);
    pass(0);
    dump.disable_collection();
    pass(0);
    dump.flush();
    CHECK(box.files("d") == Names{"dumps_0.npz", "dumps_1.npz"});

    nn::Tanh other;
    dump.setup_hooks(*other);
    CHECK_THROWS_AS(
        dump.wrap([&] { pass(0), other(problem.inputs), throw std::domain_error("no"); })(),
        std::domain_error);
  }
  CHECK(has(contents("dumps_0.npz"), R"("scores.bwd.0","dtype":"float32","steps":[0,1])"));
  CHECK(has(contents("dumps_1.npz"), R"("3.call1.bwd.0","dtype":"float32","steps":[2],)"));
  CHECK(has(contents("dumps_1.npz"), R"("3.bwd.weight","dtype":"float32","steps":[2,2],)"));
  CHECK(has(contents("dumps_2.npz"), "Tanh.fwd"));
  CHECK(!has(contents("dumps_2.npz"), "3.bwd.weight"));
  CHECK_THROWS_WITH(looptap::DumpContext(box.folder() / "d", *problem.model),
                    doctest::Contains("from an earlier run"));
}

TEST_CASE("a DumpContext's filter, memory cap, and failure to write") {
  const Sandbox box;
  Problem problem;
  looptap::DumpContext dump(
      box.folder() / "d", *problem.model,
      {.max_memory = 1, .filter = [](const auto& module) { return module.type == "Linear"; }});
  auto pass = dump.wrap([&] { problem.model->forward(problem.inputs); });
  pass();
  dump.flush();
  CHECK(box.files("d").size() == 2);
  std::filesystem::remove_all(box.folder() / "d");
  std::ofstream(box.folder() / "d").put('x');
  pass();
  CHECK_THROWS_AS(dump.flush(), looptap::Error);
}

struct Inspected : nn::Module {
  nn::Sequential body =
      register_module("body", nn::Sequential(nn::Linear(4, 8), nn::BatchNorm1d(8), nn::Dropout()));
  nn::ModuleList heads =
      register_module("heads", nn::ModuleList(nn::Linear(8, 2), nn::Linear(8, 3)));

  at::Tensor forward(const at::Tensor& x) {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    return heads[0]->as<nn::Linear>()->forward(body->forward(x.relu_()));
  }
};

Names paths_and_calls(const std::vector<looptap::InspectedModule>& modules) {
  Names rows;
  for (const auto& module : modules)
    rows.push_back(module.path + ":" + std::to_string(module.calls));
  return rows;
}

TEST_CASE("inspect gives a tree, and leaves the model, its data and the generator as they were") {
  const auto model = std::make_shared<Inspected>();
  const std::vector<at::Tensor> data{torch::randn({5, 4}), torch::randn({3, 4})};
  const auto state = [&] {
    std::vector<at::Tensor> all{at::detail::getDefaultCPUGenerator().get_state(), data[0]};
    for (const auto& tensors : {model->parameters(), model->buffers()})
      all.insert(all.end(), tensors.begin(), tensors.end());
    for (at::Tensor& each : all) each = each.detach().flatten().to(at::kDouble);
    return torch::cat(all);
  };
  const at::Tensor pending = model->forward(data[1].clone()).sum();
  const at::Tensor before = state();
  const looptap::Inspection found = looptap::inspect(model, data, {.number_of_iterations = 3});
  CHECK(state().equal(before));
  CHECK(!model->parameters()[0].grad().defined());
  CHECK_NOTHROW(pending.backward());

  CHECK(paths_and_calls(found.modules) ==
        Names{":3", "body:3", "body.0:3", "body.1:3", "body.2:3", "heads:0", "heads.0:3"});
  const looptap::InspectedModule& body = found.modules[1];
  CHECK(body.parameters == 40 + 16);
  CHECK(body.children == 3);
  CHECK(body.parameter_dtypes == Names{"float32"});
  CHECK(body.outputs == Names{"float32[5, 8]", "float32[3, 8]"});
  CHECK(body.backward_seconds > found.modules[2].backward_seconds);
  CHECK(found.modules[0].self_seconds >= 0.006);
  CHECK(found.modules[0].self_seconds ==
        doctest::Approx(found.total_seconds - body.total_seconds - found.modules[6].total_seconds));
  CHECK(paths_and_calls(found.get_modules(1)) == Names{":3"});
  CHECK(found.get_modules(0, 4).size() == 4);
  CHECK(has(found.describe(), "\n    body.1 (BatchNorm1d) "));

  const auto shallow =
      looptap::inspect(model, data[0], {.min_depth = 1, .max_depth = 1, .backward = false});
  CHECK(paths_and_calls(shallow.modules) == Names{"body:10", "heads:0"});
  CHECK(shallow.modules[0].backward_seconds == 0);
  CHECK_THROWS(looptap::inspect(model, torch::ones({5, 9})));
  CHECK(state().equal(before));
}

TEST_CASE("inspect takes any callable, an inference_function, and batches") {
  nn::Bilinear pair(2, 2, 3);
  nn::Tanh squash;
  int calls = 0;
  const auto pipeline = [&](const looptap::Sample& sample) {
    return ++calls, squash(pair(sample[0], sample[1]));
  };
  const std::vector<looptap::Sample> samples{{torch::ones({1, 2}), torch::ones({1, 2})}};
  const auto found = looptap::inspect(pipeline, {{"pair", *pair}, {"squash", *squash}}, samples,
                                      {.number_of_iterations = 2, .warmup_iterations = 0});
  CHECK(paths_and_calls(found.modules) == Names{"pair:2", "squash:2"});
  CHECK(calls == 2);
  CHECK_THROWS_WITH(looptap::inspect(pair, samples),
                    doctest::Contains("give an inference_function"));
  CHECK(looptap::inspect(pair, samples, {.inference_function = pipeline}).modules.at(0).calls ==
        10);
  CHECK(calls == 2 + 5 + 10);
  CHECK_THROWS_AS(looptap::inspect(squash, samples, {.number_of_iterations = 0}), looptap::Error);

  const Problem problem;
  CHECK(looptap::inspect(problem.model, problem.batches(30)).modules.at(0).inputs ==
        Names{"float32[30, 6]", "float32[10, 6]"});
}

}  // namespace
}  // namespace test
