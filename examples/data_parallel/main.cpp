// Data-parallel training on PyTorch's own c10d: Gloo on the CPU, and NCCL where there are GPUs.
//
//   torchrun --standalone --nproc-per-node 2 --no-python data_parallel
//   examples/data_parallel/config.yaml
#include <torch/cuda.h>
#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/dropout.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/sgd.h>
#include <torch/utils.h>

#include <cstdio>
#include <looptap/torch.hpp>
#include <thread>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>
#if defined(USE_C10D_NCCL) && __has_include(<torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>)
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>
using Nccl = c10d::ProcessGroupNCCL;
#elif defined(USE_C10D_NCCL)  // where LibTorch 2.16 has it
#include <torch/csrc/distributed/c10d/nccl2/ProcessGroupNCCL.hpp>
using Nccl = c10d::nccl2::ProcessGroupNCCL;
#endif

namespace {

namespace nn = torch::nn;
using Store = c10::intrusive_ptr<c10d::Store>;

std::string variable(const char* name, const char* fallback = nullptr) {
  const char* value = std::getenv(name);
  if (value == nullptr && fallback == nullptr)
    throw std::runtime_error(std::string(name) +
                             " is not set; start this with torchrun --no-python");
  return value != nullptr ? value : fallback;
}

Store connect_store() {
  c10d::TCPStoreOptions options;
  options.port = static_cast<std::uint16_t>(std::stoi(variable("MASTER_PORT")));
  options.isServer =
      variable("RANK") == "0" && variable("TORCHELASTIC_USE_AGENT_STORE", "") != "True";
  options.waitWorkers = false;
  const Store store = c10::make_intrusive<c10d::TCPStore>(variable("MASTER_ADDR"), options);
  return c10::make_intrusive<c10d::PrefixStore>(
      "attempt" + variable("TORCHELASTIC_RESTART_COUNT", "0"), store);
}

struct Group {
  c10::intrusive_ptr<c10d::Backend> backend;
  torch::Device device = torch::kCPU;
};

Group join_group(const Store& store, const looptap::Ranks& ranks) {
  const auto rank = static_cast<int>(ranks.rank);
  const auto size = static_cast<int>(ranks.world_size);
#ifdef USE_C10D_NCCL
  if (static_cast<std::int64_t>(torch::cuda::device_count()) >= ranks.local_world_size) {
    const torch::Device device(torch::kCUDA, static_cast<torch::DeviceIndex>(ranks.local_rank));
    const auto backend = c10::make_intrusive<Nccl>(store, rank, size);
    backend->setBoundDeviceId(device);
    return {backend, device};
  }
#endif
  using Gloo = c10d::ProcessGroupGloo;
  const auto options = Gloo::Options::create();
  const std::string interface = variable("GLOO_SOCKET_IFNAME", "");
  options->devices.push_back(interface.empty() ? Gloo::createDefaultDevice()
                                               : Gloo::createDeviceForInterface(interface));
  return {c10::make_intrusive<Gloo>(store, rank, size, options)};
}

/// The category "collective" tells the report that this time is spent waiting for other ranks.
void average_gradients(looptap::Run& run, c10d::Backend& group,
                       const std::vector<torch::Tensor>& parameters) {
  LOOPTAP_SPAN(run, "allreduce", "collective");
  std::vector<c10::intrusive_ptr<c10d::Work>> pending;
  for (const torch::Tensor& parameter : parameters) {
    std::vector<torch::Tensor> gradient{parameter.grad().div_(group.getSize())};
    pending.push_back(group.allreduce(gradient));
  }
  for (const auto& work : pending) work->wait();
}

void barrier(looptap::Run& run, c10d::Backend& group) {
  LOOPTAP_SPAN(run, "barrier", "collective");
  group.barrier()->wait();
}

void train(const looptap::Config& config) {
  const Store store = connect_store();
  looptap::Run run(config, {.meet = looptap::meet_over(store)});
  const Group group = join_group(store, run.ranks());

  torch::manual_seed(0);  // the same weights everywhere
  nn::Sequential model(nn::Linear(16, 64), nn::Tanh(), nn::Dropout(0.05), nn::Linear(64, 1));
  model->to(group.device);
  torch::optim::SGD optimizer(model->parameters(), torch::optim::SGDOptions(0.02).momentum(0.9));
  // And data of its own.
  torch::manual_seed(1 + (config.variable("same_data", false) ? 0 : run.ranks().rank));
  looptap::watch(run, *model);
  looptap::watch(run, optimizer);

  const bool is_slow = config.variable("slow_rank", -1) == run.ranks().rank;
  double last_loss = 0;
  for (auto i = run.position().batch; i < config.variable("steps", 100); ++i) {
    const torch::Tensor x = torch::randn({32, 16}).to(group.device);
    if (is_slow && i >= config.variable("slow_from", 0) &&
        i % config.variable("slow_every", 1) == 0)
      std::this_thread::sleep_for(std::chrono::milliseconds(config.variable("slow_ms", 20)));

    const auto step = run.step();
    optimizer.zero_grad();
    const torch::Tensor loss = torch::mse_loss(model->forward(x), x.mean(1, true));
    looptap::backward(run, loss);
    if (config.variable("average", true))
      average_gradients(run, *group.backend, model->parameters());
    optimizer.step();
    run.log("loss", last_loss = loss.item<double>());
    if (i % 10 == 9) barrier(run, *group.backend);
  }
  double checksum = 0;
  for (const torch::Tensor& weights : model->parameters())
    checksum += weights.to(torch::kDouble).abs().sum().item<double>();
  std::printf("rank %ld: loss %.4f, weights %a\n", run.ranks().rank, last_loss, checksum);
  run.close();
  group.backend->barrier()->wait();  // rank 0 may hold the store
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc < 2) throw std::runtime_error("usage: data_parallel CONFIG [KEY=VALUE...]");
    train(looptap::Config::load(argv[1], {.set = {argv + 2, argv + argc}}));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
  return 0;
}
