// What looptap adds to a step of a small MLP: 784-128-10, batch 64, SGD, one thread.
#include <dlfcn.h>
#include <malloc.h>
#include <torch/nn/functional/loss.h>
#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/sgd.h>
#include <torch/utils.h>

#include <looptap/torch.hpp>

#include "comparison.hpp"

namespace {

namespace nn = torch::nn;

constexpr int steps_per_round = 20;

/// LibTorch's own definition, which a program without looptap would call.
template <class Function>
Function* unhooked(const char* symbol) {
  void* address = dlsym(RTLD_NEXT, symbol);
  if (address == nullptr) throw std::runtime_error(std::string("no symbol ") + symbol);
  return reinterpret_cast<Function*>(address);
}

struct Mlp {
  at::Tensor inputs = torch::randn({64, 784});
  at::Tensor labels = torch::randint(10, {64}, torch::kLong);
  nn::Linear hidden{784, 128};
  nn::ReLU relu;
  nn::Linear output{128, 10};
  nn::Sequential model{hidden, relu, output};
  torch::optim::SGD optimizer{model->parameters(), 1e-4};

  at::Tensor forward() { return output(relu(hidden(inputs))); }

  at::Tensor forward_unhooked() {
    static const auto linear = unhooked<at::Tensor(nn::LinearImpl*, const at::Tensor&)>(
        "_ZN5torch2nn10LinearImpl7forwardERKN2at6TensorE");
    static const auto rectify = unhooked<at::Tensor(nn::ReLUImpl*, at::Tensor)>(
        "_ZN5torch2nn8ReLUImpl7forwardEN2at6TensorE");
    return linear(output.get(), rectify(relu.get(), linear(hidden.get(), inputs)));
  }

  void update(const at::Tensor& logits) {
    optimizer.zero_grad();
    nn::functional::cross_entropy(logits, labels).backward();
    optimizer.step();
  }
};

/// The first steps of a round pay for whatever ran before them, and are left out.
double time_warm(const std::function<void()>& step) {
  for (int i = 0; i < 5; ++i) step();
  const double start = bench::thread_ns();
  for (int i = 0; i < steps_per_round; ++i) step();
  return bench::thread_ns() - start;
}

/// Before and after cannot be interleaved, so it takes the figure that noise affects least.
void compare_around_kineto(Mlp& mlp, const std::filesystem::path& folder) {
  const auto fastest_step = [&] {
    std::vector<double> times(500);
    for (double& time : times) time = bench::timed([&] { mlp.update(mlp.forward()); })();
    return std::ranges::min(times);
  };
  fastest_step();
  const double first = fastest_step();
  const double second = fastest_step();
  {
    looptap::Run run(
        looptap::Config::parse("profiler: {prof_trace_handlers: [], torch_prof_record_shapes: on, "
                               "torch_prof_num_traces_to_keep: 0}",
                               {.set = {"output_dir=" + folder.string()}}));
    for (int i = 0; i < 5; ++i) {
      const auto step = run.step();
      mlp.update(mlp.forward());
    }
  }
  std::printf("\nFastest of 500 steps, after a window of operators to before: %.3f (noise: %.3f)\n",
              fastest_step() / second, second / first);
}

void compare(const std::filesystem::path& folder) {
  torch::set_num_threads(1);
  // Or whether glibc returns the gradients' memory at each step depends on the heap's layout.
  mallopt(M_TRIM_THRESHOLD, 1 << 30);
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  Mlp mlp;  // one for all cases, since where its weights lie in memory matters more than hooks do
  const auto direct = [&] { return time_warm([&] { mlp.update(mlp.forward_unhooked()); }); };
  const auto linked = [&] { return time_warm([&] { mlp.update(mlp.forward()); }); };
  // A run for each round, so that no hook is attached during the other cases.
  const looptap::Config config = bench::recording_config("always", folder);
  const auto recording = [&](bool watched) {
    looptap::Run run(config);
    if (watched) looptap::watch(run, *mlp.model);
    return time_warm([&] {
      const auto step = run.step();
      mlp.update(mlp.forward());
    });
  };
  bench::compare({{"MLP step, calling LibTorch directly", 0, direct},
                  {"the same again, to show the noise", 0, direct},
                  {"hooks linked but off", 1.005, linked},
                  {"recording", 0, [&] { return recording(false); }},
                  {"recording, with module spans", 1.03, [&] { return recording(true); }}},
                 steps_per_round);
  compare_around_kineto(mlp, folder);
}

}  // namespace

int main() { return bench::run_in_scratch_folder(compare); }
