#include <torch/autograd.h>
#include <torch/nn.h>

#include <barrier>
#include <map>
#include <thread>

#include "problem.hpp"

namespace test {
namespace {

namespace nn = torch::nn;
using looptap::ModuleCall;

std::string indices(const looptap::Tensors& tensors) {
  std::string text;
  for (const looptap::IndexedTensor& each : tensors) text += "<" + each.index + ">";
  return text;
}

/// Keeps each call's path, and the last call of each path.
struct Listener {
  explicit Listener(nn::Module& model, const looptap::ModuleFilter& filter = {})
      : handle(looptap::register_forward_hooks(
            model,
            [this](const ModuleCall& call) {
              paths.push_back(call.path());
              shapes[call.path()] =
                  call.type() + indices(call.inputs()) + "->" + indices(call.outputs());
              inputs[call.path()] = call.inputs();
              outputs[call.path()] = call.outputs();
            },
            filter)) {}

  Names paths;
  std::map<std::string, std::string> shapes;
  std::map<std::string, looptap::Tensors> inputs;
  std::map<std::string, looptap::Tensors> outputs;
  looptap::HookHandle handle;
};

struct Residual : nn::Module {
  nn::Linear inner = register_module("inner", nn::Linear(4, 4));

  at::Tensor forward(const at::Tensor& x) {
    LOOPTAP_FORWARD(x);
    return x + looptap::tap("branch", inner(x) * 2);
  }
};

struct Unmarked : nn::Module {
  nn::Linear inner = register_module("inner", nn::Linear(4, 4));

  at::Tensor forward(const at::Tensor& x) { return inner(x) + 1; }
};

TEST_CASE("nested modules, a Sequential, a layer called twice and a ReLU fire under their paths") {
  struct Net : nn::Module {
    nn::Linear twice = register_module("twice", nn::Linear(4, 4));
    nn::Sequential body = register_module(
        "body", nn::Sequential(nn::Linear(4, 4), nn::ReLU(nn::ReLUOptions(true)), Residual()));
    nn::ModuleList spare = register_module("spare", nn::ModuleList(nn::Tanh()));

    std::map<std::string, at::Tensor> forward(const at::Tensor& x, int /*unused*/,
                                              const std::vector<at::Tensor>& more) {
      LOOPTAP_FORWARD(x, 0, more);
      return {{"logits", twice(body->forward(twice(x)))}};
    }
  } net;
  Listener listener(net);
  const at::Tensor x = torch::randn({2, 4});
  const at::Tensor logits = net.forward(x, 0, {x, at::Tensor(), x}).at("logits");

  CHECK(listener.paths == Names{"twice", "body.0", "body.1", "body.2.inner", "body.2.branch",
                                "body.2", "body", "twice", ""});
  CHECK(listener.shapes[""] == "Net<0><2.0><2.2>-><logits>");
  CHECK(listener.shapes["body"] == "Sequential<0>-><>");
  CHECK(listener.shapes["body.2.branch"] == "tap-><>");
  CHECK(listener.outputs[""].at(0).tensor.is_same(logits));
  CHECK(listener.inputs["body"].at(0).tensor.is_same(listener.inputs["body.0"].at(0).tensor));
  CHECK(listener.outputs["body"].at(0).tensor.is_same(listener.inputs["twice"].at(0).tensor));
  CHECK(listener.handle.never_fired() == Names{"spare.0"});
}

TEST_CASE("calls that LibTorch makes itself fire too, with tuples taken apart") {
  nn::TransformerEncoderLayer layer(nn::TransformerEncoderLayerOptions(4, 2).dim_feedforward(8));
  nn::LSTM lstm(4, 3);
  Listener of_layer(*layer);
  Listener of_lstm(*lstm);
  const at::NoGradGuard no_grad;
  lstm(layer(torch::randn({5, 2, 4})));
  CHECK(of_layer.paths == Names{"self_attn", "dropout1", "norm1", "linear1", "dropout", "linear2",
                                "dropout2", "norm2", ""});
  CHECK(of_layer.shapes["self_attn"] == "MultiheadAttention<0><1><2>-><0><1>");
  CHECK(of_layer.handle.never_fired() == Names{"self_attn.out_proj"});  // as in Python
  CHECK(of_lstm.shapes[""] == "LSTM<0>-><0><1.0><1.1>");
}

TEST_CASE("the modules with inlined or templated forwards fire, with what they return") {
  const auto check = [](auto module, at::IntArrayRef shape) {
    CAPTURE(module->name());
    Listener listener(*module);
    const at::Tensor input = torch::randn(shape);
    const at::Tensor output = module->forward(input);
    at::batch_norm(torch::randn({2, 2}), {}, {}, {}, {}, true, 0.1, 1e-5, false);  // of no module
    REQUIRE(listener.paths == Names{""});
    CHECK(listener.inputs[""].at(0).tensor.equal(input));
    CHECK(listener.outputs[""].at(0).tensor.equal(output));
  };
  check(nn::BatchNorm1d(2), {3, 2});
  check(nn::BatchNorm2d(2), {3, 2, 2, 2});
  check(nn::BatchNorm3d(2), {3, 2, 2, 2, 2});
  check(nn::InstanceNorm1d(2), {2, 5});  // without a batch
  check(nn::InstanceNorm2d(2), {3, 2, 2, 2});
  check(nn::InstanceNorm3d(2), {3, 2, 2, 2, 2});
  check(nn::ZeroPad2d(1), {1, 2, 2});
  check(nn::ReflectionPad1d(1), {1, 2, 3});
}

TEST_CASE("a Sequential is inferred from its children") {
  const at::Tensor x = torch::randn({2, 4});
  SUBCASE("when one module fills several places") {
    const nn::ReLU relu;
    nn::Sequential model(relu, nn::Linear(4, 4), relu);
    Listener listener(*model);
    model->forward(model->forward(x));
    CHECK(listener.paths == Names{"0", "1", "0", "", "0", "1", "0", ""});
  }
  SUBCASE("when it holds another") {
    struct Block : nn::SequentialImpl {
      Block() : nn::SequentialImpl(nn::Tanh(), nn::Tanh()) {}
      at::Tensor forward(const at::Tensor& input) { return nn::SequentialImpl::forward(input); }
    };
    nn::Sequential model(std::make_shared<Block>(), std::make_shared<Block>());
    Listener listener(*model);
    model->forward(x);
    CHECK(listener.paths == Names{"0.0", "0.1", "0", "1.0", "1.1", "1", ""});
  }
  SUBCASE("past a child that cannot be seen, which is named") {
    nn::Sequential model{nn::Tanh(), Unmarked(), nn::Tanh()};
    Listener listener(*model);
    model->forward(x);
    CHECK(listener.paths == Names{"0", "1.inner", "2", ""});
    CHECK(listener.handle.never_fired() == Names{"1"});
  }
  SUBCASE("but never with a wrong output") {
    nn::Sequential model{nn::Tanh(), Unmarked()};
    Listener listener(*model);
    model->forward(model->forward(x));
    CHECK(listener.handle.never_fired() == Names{"", "1"});
  }
  SUBCASE("and not from a part of it that is run by hand") {
    nn::Sequential model{nn::Tanh(), nn::Sigmoid(), nn::Tanh()};
    Listener listener(*model);
    model->at<nn::TanhImpl>(0).forward(x * 2);
    model->forward(x);
    CHECK(listener.paths == Names{"0", "0", "1", "2", ""});
    CHECK(listener.inputs[""].at(0).tensor.is_same(x));
  }
}

TEST_CASE("a subclass that calls its base's forward fires once, and a recursive module each time") {
  struct Scaled : nn::LinearImpl {
    Scaled() : nn::LinearImpl(4, 4) {}
    at::Tensor forward(const at::Tensor& x, int depth) {
      LOOPTAP_FORWARD(x, depth);
      return 2 * nn::LinearImpl::forward(depth > 0 ? forward(x, depth - 1) : x);
    }
  } scaled;
  Listener listener(scaled);
  const at::Tensor output = scaled.forward(torch::randn({4}), 2);
  CHECK(listener.paths.size() == 3);
  CHECK(listener.outputs[""].at(0).tensor.is_same(output));
}

TEST_CASE("filters, removal and exceptions") {
  Problem problem;
  Listener linear(*problem.model, [](const looptap::ModuleInfo& info) {
    return info.module->as<nn::Linear>() != nullptr && info.path != "0";
  });
  Listener all(*problem.model);
  CHECK_THROWS(problem.model->forward(torch::randn({2, 99})));
  {
    const auto objects =
        looptap::register_forward_hooks(*problem.model, [](const ModuleCall& call) {
          if (call.type() == "Dropout") throw std::domain_error("no");
        });
    CHECK_THROWS_AS(problem.model->forward(problem.inputs), std::domain_error);
  }
  all.paths.clear();
  problem.model->forward(problem.inputs);
  linear.handle.remove();
  problem.model->forward(problem.inputs);
  CHECK(linear.paths == Names{"3"});
  CHECK(all.paths == Names{"0", "1", "2", "3", "", "0", "1", "2", "3", ""});
  CHECK_THROWS_WITH(Listener(*problem.model, [](auto&) { return false; }),
                    "the filter passes no module of the model");
}

TEST_CASE("several threads may run one model") {
  Problem problem(0);
  std::atomic<int> whole_calls{0};
  std::atomic<int> mixed_up{0};
  const auto handle = looptap::register_forward_hooks(*problem.model, [&](const ModuleCall& call) {
    whole_calls += call.path().empty() ? 1 : 0;
    mixed_up += call.inputs()[0].tensor.size(0) != call.outputs()[0].tensor.size(0) ? 1 : 0;
  });
  const auto work = [&](std::int64_t rows) {
    for (int i = 0; i < 200; ++i) problem.model->forward(problem.inputs.slice(0, 0, rows));
  };
  {
    const std::array threads{std::jthread(work, 1), std::jthread(work, 2), std::jthread(work, 3)};
  }
  CHECK(whole_calls == 600);
  CHECK(mixed_up == 0);
}

TEST_CASE("module spans hold each module's own operators, forward and backward") {
  const Sandbox sandbox;
  nn::Sequential model(nn::Linear(4, 4), Residual(), Unmarked(), nn::Sigmoid());
  looptap::Run run(sandbox.tracing("{cyclic: {warmup: 1, active: 1}}",
                                   {"profiler.torch_prof_with_stack=true",
                                    "profiler.prof_trace_handlers.summary.module_rows=3"}));
  looptap::watch(run, *model, "net");
  looptap::watch(run, *model[0]);  // no second set of spans
  for (int i = 0; i < 3; ++i) {
    const auto step = run.step();
    looptap::backward(run, model->forward(torch::randn({2, 4})).exp().sum());
  }
  run.close();

  const Trace trace = sandbox.merged();
  const auto stack = [&](const std::string& op, std::size_t n = 0) {
    return trace.find(op).at(n)["args"]["Call stack"].get<std::string>();
  };
  const std::string forward = "event/batch;forward/net (Sequential);forward/net.";
  const std::string backward = "event/batch;event/backward;backward/net (Sequential);backward/net.";
  CHECK(stack("aten::addmm") == forward + "0 (Linear)");
  CHECK(stack("aten::addmm", 1) == forward + "1 (Residual);forward/net.1.inner (Linear)");
  CHECK(stack("aten::exp") == "event/batch");
  CHECK(stack("aten::sigmoid_backward") == backward + "3 (Sigmoid)");
  CHECK(stack("aten::mm") == backward + "2 (Unmarked);backward/net.2.inner (Linear)");
  CHECK(stack("aten::mm", 2) == backward + "1 (Residual);backward/net.1.inner (Linear)");
  CHECK(stack("aten::mm", 4) == backward + "0 (Linear)");
  for (const char* name : {"forward/net.0 (Linear)", "backward/net (Sequential)"}) {
    CHECK(trace.find(name).size() == 2);
  }
  CHECK(has(sandbox.printed(), "your own module classes are inferred"));
  CHECK(has(sandbox.printed(), "share  module"));
  CHECK(has(sandbox.printed(), "and 11 more"));
}

TEST_CASE("backward passes on several threads at once each keep their own spans") {
  const Sandbox sandbox;
  nn::Sequential model(nn::Linear(4, 4), nn::Tanh(), nn::Linear(4, 4));
  looptap::Run run(sandbox.tracing());
  looptap::watch(run, *model, "net");
  // The passes meet in the middle of the Tanh's backward, so they overlap every time.
  std::barrier meeting(2);
  const auto handle = looptap::register_forward_hooks(*model[0], [&](const ModuleCall& call) {
    call.outputs()[0].tensor.register_hook([&](const at::Tensor&) { meeting.arrive_and_wait(); });
  });
  const auto work = [&] {
    for (int i = 0; i < 10; ++i) {
      const at::Tensor input = torch::ones({2, 4}).requires_grad_();
      torch::autograd::grad({model->forward(input).sum()}, {input});
    }
  };
  {
    const auto step = run.step();
    const std::array threads{std::jthread(work), std::jthread(work)};
  }
  run.close();

  const Trace trace = sandbox.merged();
  for (const char* name : {"backward/net (Sequential)", "backward/net.1 (Tanh)"}) {
    std::map<int, int> spans_by_thread;
    for (const Json& span : trace.find(name)) ++spans_by_thread[span["tid"]];
    REQUIRE(spans_by_thread.size() == 2);
    for (const auto& [thread, spans] : spans_by_thread) CHECK(spans == 10);
  }
}

TEST_CASE("module_spans: false leaves them out") {
  const Sandbox sandbox;
  for (const std::string wanted : {"true", "false"}) {
    Problem problem;
    looptap::Run run(
        sandbox.tracing("always", {"profiler.module_spans=" + wanted, "if_exists=overwrite"}));
    problem.trainer(run).fit(problem.batches(), {.steps = 1});
    run.close();
    CHECK(sandbox.merged().find("backward/3 (Linear)").size() == (wanted == "true" ? 1 : 0));
  }
}

}  // namespace
}  // namespace test
