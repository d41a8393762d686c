#include "torch/interpose/link_check.hpp"

#include <ATen/record_function.h>
#include <torch/nn/modules/instancenorm.h>

#include <looptap/run/error.hpp>

namespace looptap::interpose {
namespace {

constexpr const char* linking_advice =
    "looptap cannot see this program's modules. Link looptap::torch into the executable itself, "
    "with a shared LibTorch, and without a version script or --exclude-libs that hides its "
    "torch::nn symbols";

/// InstanceNorm draws no random numbers, and takes each way in: through LibTorch's vtable, from
/// code inlined here, and from inside LibTorch, which calls batch_norm.
bool norms_are_bound() {
  const at::NoGradGuard no_grad;
  const at::DisableRecordFunctionGuard unrecorded;  // the program may be profiling
  const int before = norm_interposer_calls;
  torch::nn::InstanceNorm1d(1)->forward(at::zeros({1, 1, 2}, at::kFloat));
  return norm_interposer_calls - before == 3;
}

}  // namespace

void check_linking() {
  static const bool is_sound = forwards_are_bound() && norms_are_bound();
  if (!is_sound) throw Error(linking_advice);
}

}  // namespace looptap::interpose
