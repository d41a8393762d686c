// What `looptap run` loads into a program that does not link looptap. Beside the modules' forwards,
// it takes the place of the LibTorch functions that show the shape of a loop.
#include <dlfcn.h>
#include <torch/nn/module.h>
#include <torch/optim/optimizer.h>
#include <unistd.h>

#include <cstdio>
#include <looptap/torch/watch.hpp>

#include "bridge/run_bridge.hpp"
#include "torch/hooks/attachment.hpp"
#include "torch/interpose/signature.hpp"
#include "torch/preload/inferred_loop.hpp"
#include "torch/preload/optimizer_life.hpp"

namespace looptap::preload {
namespace {

using torch::optim::Optimizer;

constinit InferredLoop* the_loop = nullptr;  // null in a forked child
constinit std::terminate_handler terminate_before = nullptr;
constinit thread_local bool is_reading_module = false;

template <class Function>
Function* original_of(Function* /*ours*/, const char* symbol) {
  return reinterpret_cast<Function*>(hooks::find_in_libtorch(symbol));
}

void drop_first_entry(const char* variable) {
  const char* value = std::getenv(variable);
  const char* rest = value != nullptr ? std::strchr(value, ':') : nullptr;
  rest != nullptr ? setenv(variable, std::string(rest + 1).c_str(), 1) : unsetenv(variable);
}

/// Until its base class has been made, an optimizer is of that class.
bool is_constructed(const Optimizer& optimizer) { return typeid(optimizer) != typeid(Optimizer); }

bool begin() noexcept {
  try {
    const Config config = Config::from_env();
    // The program's children are left alone.
    for (const char* variable : {"LD_PRELOAD", "LD_LIBRARY_PATH"}) drop_first_entry(variable);
    for (const char* variable :
         {"LOOPTAP_CONFIG", "LOOPTAP_SECTION", "LOOPTAP_SET", "LOOPTAP_EXPERIMENT"})
      unsetenv(variable);
    the_loop = new InferredLoop(config);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    _exit(2);
  }
  pthread_atfork(nullptr, nullptr, [] { the_loop = nullptr; });
  terminate_before = std::set_terminate([] {
    if (the_loop != nullptr)
      the_loop->abandon();  // so that the traces of the failing step are kept
    terminate_before();
  });
  hooks::before_built_in_call = [](const torch::nn::Module& module) {
    if (the_loop != nullptr) the_loop->before_forward(module);
  };
  ++detail::hook_count;
  return true;
}

[[maybe_unused]] const bool has_begun = begin();

template <class Real>
auto read_parameters(const torch::nn::Module* module, bool recurse, Real real) {
  // One call leads to many, LibTorch's and ours.
  const bool is_outermost = !std::exchange(is_reading_module, true);
  const std::unique_ptr<bool, void (*)(bool*)> restore(is_outermost ? &is_reading_module : nullptr,
                                                       [](bool* flag) { *flag = false; });
  if (is_outermost && recurse && the_loop != nullptr)
    the_loop->see_model(*const_cast<torch::nn::Module*>(module));
  return real(module, recurse);
}

}  // namespace

// Each is a free function under a member's symbol, with `this` in front.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define INTERPOSE_AS(symbol, Result, name, ...)                        \
  [[gnu::visibility("default")]] Result name(__VA_ARGS__) asm(symbol); \
  auto real_##name() {                                                 \
    static const auto real = original_of(&name, symbol);               \
    return real;                                                       \
  }                                                                    \
  Result name(__VA_ARGS__)

#define INTERPOSE_STEP(Name, length)                                                             \
  INTERPOSE_AS("_ZN5torch5optim" #length #Name "4stepESt8functionIFN2at6TensorEvEE", at::Tensor, \
               step_##Name, Optimizer* self, Optimizer::LossClosure closure) {                   \
    at::Tensor loss;                                                                             \
    const auto real = [&] { loss = real_step_##Name()(self, std::move(closure)); };              \
    the_loop != nullptr ? the_loop->step(*self, real) : real();                                  \
    return loss;                                                                                 \
  }
// NOLINTEND(bugprone-macro-parentheses)

INTERPOSE_STEP(SGD, 3)
INTERPOSE_STEP(Adam, 4)
INTERPOSE_STEP(AdamW, 5)
INTERPOSE_STEP(Adagrad, 7)
INTERPOSE_STEP(RMSprop, 7)
INTERPOSE_STEP(LBFGS, 5)

INTERPOSE_AS("_ZN5torch5optim9Optimizer15add_param_groupERKNS0_19OptimizerParamGroupE", void,
             add_group, Optimizer* self, const torch::optim::OptimizerParamGroup& group) {
  const bool is_new = self->param_groups().empty();
  if (is_new && the_loop != nullptr && !is_constructed(*self)) track_life(*self);
  real_add_group()(self, group);
  if (the_loop != nullptr) the_loop->see_parameters(*self, is_new, group.params());
}

INTERPOSE_AS("_ZNK5torch2nn6Module10parametersEb", std::vector<at::Tensor>, parameters,
             const torch::nn::Module* self, bool recurse) {
  return read_parameters(self, recurse, real_parameters());
}

using NamedParameters = torch::OrderedDict<std::string, at::Tensor>;
INTERPOSE_AS("_ZNK5torch2nn6Module16named_parametersB5cxx11Eb", NamedParameters, named_parameters,
             const torch::nn::Module* self, bool recurse) {
  return read_parameters(self, recurse, real_named_parameters());
}

INTERPOSE_AS("_ZNK2at6Tensor9_backwardEN3c108ArrayRefIS0_EERKSt8optionalIS0_ES4_IbEb", void,
             tensor_backward, const at::Tensor* self, at::TensorList inputs,
             const std::optional<at::Tensor>& gradient, std::optional<bool> keep_graph,
             bool create_graph) {
  const auto real = [&] {
    real_tensor_backward()(self, inputs, gradient, keep_graph, create_graph);
  };
  the_loop != nullptr ? the_loop->backward(*self, real) : real();
}

}  // namespace looptap::preload

/// liblooptap has one too, but here it is loaded after the C library.
extern "C" [[gnu::visibility("default")]] void exit(int status) noexcept {
  looptap::bridge::before_exit(status);
  reinterpret_cast<void (*)(int)>(dlsym(RTLD_NEXT, "exit"))(status);
  __builtin_unreachable();
}
