#include <ATen/record_function.h>
#include <torch/serialize.h>

#include "problem.hpp"

namespace test {
namespace {

namespace optim = torch::optim;

/// Counts the calls of the operators whose names begin so.
class OperatorCount {
 public:
  explicit OperatorCount(std::string_view start) { std::tie(wanted, count) = std::pair(start, 0); }
  OperatorCount(const OperatorCount&) = delete;
  OperatorCount& operator=(const OperatorCount&) = delete;
  ~OperatorCount() { at::removeCallback(handle_); }

  static inline std::string_view wanted;
  static inline int count = 0;

 private:
  at::CallbackHandle handle_ = at::addThreadLocalCallback(at::RecordFunctionCallback(
      [](const at::RecordFunction& call) -> std::unique_ptr<at::ObserverContext> {
        count += std::string_view(call.name()).starts_with(wanted) ? 1 : 0;
        return nullptr;
      }));
};

/// The weights after 12 steps, and after one more by an optimizer that has loaded the state.
at::Tensor weights_under(const std::string& callbacks, const MakeOptimizer& make) {
  torch::manual_seed(1);
  const std::vector<at::Tensor> all{torch::randn({37, 3}).requires_grad_(),
                                    torch::randn({19}).requires_grad_()};
  const auto step = [&](optim::Optimizer& optimizer, bool uses_second) {
    optimizer.zero_grad();
    const at::Tensor loss = all[0].sin().sum();
    (uses_second ? loss + all[1].square().sum() : loss).backward();
    optimizer.step();
  };
  std::stringstream state;
  {
    const Sandbox box;
    looptap::Run run(box.config("callbacks: " + callbacks));
    const auto optimizer = make(all);
    for (int i = 0; i < 12; ++i) {
      const auto scope = run.step();
      step(*optimizer, i % 3 == 2);
    }
    torch::save(*optimizer, state);
  }
  const auto loaded = make(all);
  torch::load(*loaded, state);
  step(*loaded, true);
  return torch::cat({all[0].flatten(), all[1]});
}

TEST_CASE("a fused update is the optimizer's own, with each option, and so is its state") {
  const auto adam = optim::AdamOptions(0.05).betas({0.8, 0.9}).eps(1e-3).weight_decay(0.1);
  const auto adamw = optim::AdamWOptions(0.05).betas({0.8, 0.9}).eps(1e-3).weight_decay(0.3);
  const auto sgd = optim::SGDOptions(0.05).weight_decay(0.1);
  const std::vector<std::pair<MakeOptimizer, int>> cases{
      // The steps that make the state of the first weight and of the second are not fused.
      {maker<optim::Adam>(adam), 10},
      {maker<optim::Adam>(optim::AdamOptions(adam).amsgrad(true)), 10},
      {maker<optim::AdamW>(adamw), 10},
      {maker<optim::AdamW>(optim::AdamWOptions(adamw).amsgrad(true)), 10},
      {maker<optim::SGD>(sgd), 12},
      {maker<optim::SGD>(optim::SGDOptions(sgd).momentum(0.9).dampening(0.3)), 10},
      {maker<optim::SGD>(optim::SGDOptions(sgd).momentum(0.9).nesterov(true)), 10},
      {maker<optim::RMSprop>(optim::RMSpropOptions()), 0}};
  for (const auto& [make, fused_steps] : cases) {
    const OperatorCount fused("aten::_fused_");
    const at::Tensor expected = weights_under("[]", make);
    CHECK(fused.count == 0);
    CHECK(torch::allclose(weights_under("[fused_optimizer]", make), expected, 1e-5, 1e-6));
    CHECK(fused.count == fused_steps);
  }
}

TEST_CASE("a weight that is laid out unlike its state is not fused") {
  const auto train = [](const std::string& callbacks) {
    const Sandbox box;
    looptap::Run run(box.config("callbacks: " + callbacks));
    const at::Tensor weight = torch::arange(24.0).view({2, 3, 2, 2}).clone().requires_grad_();
    optim::Adam optimizer({weight}, 0.1);
    for (int i = 0; i < 4; ++i) {
      const auto scope = run.step();
      if (i == 2) weight.set_data(weight.detach().clone(at::MemoryFormat::ChannelsLast));
      optimizer.zero_grad();
      weight.sin().sum().backward();
      optimizer.step();
    }
    return weight;
  };
  CHECK(torch::allclose(train("[fused_optimizer]"), train("[]")));
}

TEST_CASE("a weight that is listed twice is not fused, since a device would race") {
  const Sandbox box;
  looptap::Run run(box.config("callbacks: [fused_optimizer]"));
  const at::Tensor weight = torch::ones({3}).requires_grad_();
  optim::SGD optimizer({weight, weight}, 0.25);
  const OperatorCount fused("aten::_fused_");
  const auto scope = run.step();
  weight.sum().backward();
  optimizer.step();
  CHECK(fused.count == 0);
  CHECK(weight[0].item<double>() == 0.5);
}

TEST_CASE("a setting holds from the first step until the run ends") {
  const torch::nn::Conv2d convolution(1, 4, 3);
  const auto state = [&] {
    const at::Tensor output = convolution.ptr()->forward(torch::ones({2, 1, 5, 5}));
    // Enough values for each thread to get some.
    const at::Tensor tiny = torch::full({200'000}, 1e-30) * 1e-10;
    return std::tuple(at::get_num_threads(), output.is_contiguous(),
                      tiny.view(at::kInt).count_nonzero().item<std::int64_t>(),
                      at::globalContext().allowTF32CuBLAS(), at::globalContext().benchmarkCuDNN());
  };
  const int threads = at::get_num_threads();
  at::set_num_threads(2);
  const auto before = state();
  CHECK((before == std::tuple(2, true, 200'000, false, false)));
  const Sandbox box;
  looptap::Run run(box.config(
      "callbacks: [flush_denormals, threads: {count: 3}, channels_last, tf32, cudnn_benchmark]"));
  CHECK((state() == before));
  run.step().end();
  CHECK((state() == std::tuple(3, false, 0, true, true)));
  run.close();
  CHECK((state() == before));
  at::set_num_threads(threads);
}

TEST_CASE("autocast covers the forward passes of training, and nothing else") {
  const Sandbox box;
  Problem problem;
  looptap::Run run(box.config("callbacks: [autocast]"));
  std::map<std::string, at::ScalarType> types;
  for (const char* event : {"before_forward", "before_backward", "before_optimizer_step",
                            "batch_end", "eval_before_forward"}) {
    run.on(event, [&, event](const looptap::Event&) {
      types[event] = torch::mm(torch::ones({2, 2}), torch::ones({2, 2})).scalar_type();
    });
  }
  problem.trainer(run, {}).fit(problem.batches(40), {.epochs = 1, .eval = problem.batches(40)});
  CHECK(types.size() == 5);
  for (const auto& [event, type] : types)
    CHECK((type == at::kBFloat16) == (event == "before_forward"));
}

}  // namespace
}  // namespace test
