#include <fmt/format.h>

#include "cli/libtorch/binding.hpp"
#include "cli/shared.hpp"

namespace looptap::cli {

static std::filesystem::path find_companion(const std::string& libtorch) {
  if (!libtorch.empty()) return require_binding(libtorch_in(libtorch), Binding::inspect);
  if (std::filesystem::exists(prebuilt(Binding::inspect))) return prebuilt(Binding::inspect);
  throw ConfigError(
      "say which LibTorch is to run the model, with --libtorch FOLDER. For PyTorch's "
      "wheel, that is what `python -c 'import torch; print(torch.__path__[0])'` prints");
}

// This command links no LibTorch, so it hands over to a program that does.
void inspect(const InspectArgs& args, bool json) {
  std::vector<std::string> command{find_companion(args.libtorch), args.model};
  const auto add = [&](const char* key, const auto& value) {
    command.push_back(fmt::format("{}={}", key, value));
  };
  for (const std::string& input : args.inputs) add("input", input);
  add("device", args.device);
  add("iterations", args.iterations);
  add("warmup", args.warmup);
  add("min_depth", args.min_depth);
  add("max_depth", args.max_depth);
  add("backward", args.forward_only ? 0 : 1);
  add("json", json ? 1 : 0);
  exec_program(command);
}

}  // namespace looptap::cli
