// What the hooks can be attached to, and how a part of it is chosen.
#pragma once

#include <functional>
#include <string>

namespace torch::nn {
class Module;
}
namespace torch::jit {
struct Module;
}

namespace looptap {

namespace hooks {
class ModuleTree;
}

/// Pass a torch::nn module, or a TorchScript one. Hooking the latter rebinds your handle to a clone
/// that shares its weights and reports its calls.
class Model {
 public:
  Model(torch::nn::Module& module) : eager_(&module) {}
  Model(torch::jit::Module& module) : script_(&module) {}

 private:
  friend class hooks::ModuleTree;
  torch::nn::Module* eager_ = nullptr;
  torch::jit::Module* script_ = nullptr;
};

/// A copy of a TorchScript module that shares its weights, and has no hooks.
torch::jit::Module without_hooks(const torch::jit::Module& module);

struct ModuleInfo {
  /// As in `named_modules()`: empty for the model itself.
  std::string path;
  /// The class, without its namespace or `Impl`: "Linear". For a tap, "tap".
  std::string type;
  /// Null for a TorchScript module or a tap.
  const torch::nn::Module* module = nullptr;
};

using ModuleFilter = std::function<bool(const ModuleInfo&)>;

}  // namespace looptap
