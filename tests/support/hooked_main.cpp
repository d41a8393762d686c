// With a config, it watches the model and hooks it. Without one, the hooks are linked but off.
#include <cstdio>
#include <looptap/torch.hpp>

#include "mixed_training.hpp"

int main() {
  try {
    auto run = looptap::Run::from_env();
    looptap::HookHandle handle;
    int calls = 0;
    const auto attach = [&](torch::nn::Module& model) {
      looptap::watch(run, model);
      if (!run.config().variable("hooks", false)) return;
      handle = looptap::register_forward_hooks(model, [&](const looptap::ModuleCall&) { ++calls; });
    };
    train(attach, [&](const auto& body) {
      const auto step = run.step();
      body();
    });
    std::fprintf(stderr, "%d hook calls\n", calls);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
  return 0;
}
