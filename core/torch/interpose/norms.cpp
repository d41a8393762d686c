// BatchNorm's and InstanceNorm's forwards are inlined into their callers. But each first calls a
// virtual check, which tells us the module, and then one operator, which we take for the call.
#include <ATen/ops/batch_norm.h>
#include <ATen/ops/instance_norm.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/instancenorm.h>

#include <looptap/torch/observe.hpp>

#include "torch/interpose/link_check.hpp"
#include "torch/interpose/observers.hpp"
#include "torch/interpose/running_module.hpp"
#include "torch/interpose/signature.hpp"

namespace looptap::interpose {

constinit thread_local int norm_interposer_calls = 0;

namespace {

struct CheckedNorm {
  const torch::nn::Module* module;
  // Never dereferenced, since the tensor is gone if the forward has thrown.
  const void* input;
  std::int64_t dimensions;
};
constinit thread_local CheckedNorm checked_norm{};

void note_check(const torch::nn::Module& module, const at::Tensor& input) {
  ++norm_interposer_calls;
  if (detail::hook_count.load(std::memory_order_relaxed) == 0) return;
  checked_norm = {&module, input.unsafeGetTensorImpl(), input.dim()};
}

template <class Operator>
at::Tensor run_norm(const at::Tensor& input, bool may_be_unbatched, const Operator& run) {
  ++norm_interposer_calls;
  const CheckedNorm norm = std::exchange(checked_norm, {});
  if (norm.module == nullptr) return run();
  if (shortcuts::exist() && norm.input == input.unsafeGetTensorImpl() &&
      shortcuts::see_module(norm.module, is_training)) {
    const RunningModule running(norm.module);
    return run();
  }
  if (norm.input == input.unsafeGetTensorImpl()) return detail::observe(*norm.module, run, input);
  if (!may_be_unbatched || input.dim() != norm.dimensions + 1) return run();

  // InstanceNorm has added a batch dimension, and will take it off again.
  at::Tensor output;
  const auto without_batch = [&] { return (output = run()).squeeze(0); };
  detail::observe(*norm.module, without_batch, input.squeeze(0));
  return output;
}

}  // namespace

// A member definition of this virtual function could make the compiler emit the class's vtable
// here, so it is a free function under the member's symbol.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define HOOK_CHECK(Name, length)                                                                   \
  [[gnu::visibility("default")]] void check_##Name(torch::nn::Name##Impl*, const at::Tensor&) asm( \
      "_ZN5torch2nn" #length #Name "Impl16_check_input_dimERKN2at6TensorE");                       \
  void check_##Name(torch::nn::Name##Impl* self, const at::Tensor& input) {                        \
    original<&check_##Name, torch::nn::Name##Impl>("_check_input_dim")(self, input);               \
    note_check(*self, input);                                                                      \
  }
// NOLINTEND(bugprone-macro-parentheses)

HOOK_CHECK(BatchNorm1d, 15)
HOOK_CHECK(BatchNorm2d, 15)
HOOK_CHECK(BatchNorm3d, 15)
HOOK_CHECK(InstanceNorm1d, 18)
HOOK_CHECK(InstanceNorm2d, 18)
HOOK_CHECK(InstanceNorm3d, 18)

}  // namespace looptap::interpose

at::Tensor at::_ops::batch_norm::call(LOOPTAP_PARAMS_9(&batch_norm::call)) {
  using namespace looptap::interpose;
  return run_norm(a0, false, [&] {
    at::Tensor output =
        original<&batch_norm::call, batch_norm>("call")(a0, a1, a2, a3, a4, a5, a6, a7, a8);
    // It updates its running statistics without telling autograd.
    for (const auto* statistic : {&a3, &a4}) {
      if (a5 && *statistic && (*statistic)->defined()) after<&Observer::after_write>(**statistic);
    }
    return output;
  });
}

at::Tensor at::_ops::instance_norm::call(LOOPTAP_PARAMS_9(&instance_norm::call)) {
  using namespace looptap::interpose;
  return run_norm(a0, true, [&] {
    return original<&instance_norm::call, instance_norm>("call")(LOOPTAP_ARGS_9);
  });
}
