// Defines every forward that LibTorch exports, in its place. The dynamic linker prefers the
// executable's definition, even for calls inside LibTorch, and ours then calls the real one.
// tests/e2e/test_hooks.py fails if the LibTorch in use has a forward that is missing here.
#include <torch/nn/modules.h>

#include <bit>
#include <looptap/torch/observe.hpp>

#include "torch/interpose/link_check.hpp"
#include "torch/interpose/observers.hpp"
#include "torch/interpose/running_module.hpp"
#include "torch/interpose/signature.hpp"

namespace looptap::interpose {
namespace {

/// Not a template of the module's class, so that modules with one signature share its code.
template <class Result, class... Params>
[[gnu::noinline]] Result call_observed(Result (*real)(void*, Params...), void* self,
                                       const torch::nn::Module& module, Params... args) {
  return detail::observe(module, [&] { return real(self, args...); }, args...);
}

template <class Result, class Class, class... Params>
[[gnu::always_inline]] inline Result intercept(Result (*real)(Class*, Params...), Class* self,
                                               std::type_identity_t<Params>... args) {
  const torch::nn::Module* module = self;
  if (shortcuts::exist() ? shortcuts::see_module(module, is_training)
                         : detail::hook_count.load(std::memory_order_relaxed) == 0) {
    const RunningModule running(module);
    return real(self, std::forward<Params>(args)...);
  }
  return call_observed<Result, Params...>(reinterpret_cast<Result (*)(void*, Params...)>(real),
                                          self, *self, std::forward<Params>(args)...);
}

}  // namespace
}  // namespace looptap::interpose

// NOLINTBEGIN(bugprone-macro-parentheses)
#define INTERPOSE(Class, method, count)                                                            \
  auto Class::method(LOOPTAP_PARAMS_##count(&Class::method))                                       \
      -> looptap::interpose::ResultOf<&Class::method> {                                            \
    return looptap::interpose::intercept(                                                          \
        looptap::interpose::original<&Class::method, Class>(#method), this, LOOPTAP_ARGS_##count); \
  }
#define HOOK(Name, method, count) INTERPOSE(Name##Impl, method, count)
#define HOOK_1D_TO_3D(Name, method, count) \
  HOOK(Name##1d, method, count) HOOK(Name##2d, method, count) HOOK(Name##3d, method, count)
// These share a class template, whose forward is the one that is exported.
#define HOOK_PADDING(Name, dimensions)                                                            \
  template <>                                                                                     \
  [[gnu::visibility("default")]] Tensor Name##Impl<dimensions, Name##dimensions##dImpl>::forward( \
      const Tensor& input) {                                                                      \
    return looptap::interpose::intercept(                                                         \
        looptap::interpose::original<&Name##Impl::forward, Name##Impl>("forward"), this, input);  \
  }
#define HOOK_PADDINGS(Name) HOOK_PADDING(Name, 1) HOOK_PADDING(Name, 2) HOOK_PADDING(Name, 3)
// NOLINTEND(bugprone-macro-parentheses)

namespace torch::nn {

// The last argument is the number of parameters.
HOOK_1D_TO_3D(AdaptiveAvgPool, forward, 1)
HOOK(AdaptiveLogSoftmaxWithLoss, forward, 2)
HOOK_1D_TO_3D(AdaptiveMaxPool, forward, 1)
HOOK_1D_TO_3D(AdaptiveMaxPool, forward_with_indices, 1)
HOOK(AlphaDropout, forward, 1)
HOOK_1D_TO_3D(AvgPool, forward, 1)
HOOK(BCELoss, forward, 2)
HOOK(BCEWithLogitsLoss, forward, 2)
HOOK(Bilinear, forward, 2)
HOOK(CELU, forward, 1)
HOOK(CTCLoss, forward, 4)
HOOK_1D_TO_3D(Conv, forward, 1)
HOOK_1D_TO_3D(ConvTranspose, forward, 2)
HOOK(CosineEmbeddingLoss, forward, 3)
HOOK(CosineSimilarity, forward, 2)
HOOK(CrossEntropyLoss, forward, 2)
HOOK(CrossMapLRN2d, forward, 1)
HOOK(Dropout, forward, 1)
HOOK(Dropout2d, forward, 1)
HOOK(Dropout3d, forward, 1)
HOOK(ELU, forward, 1)
HOOK(Embedding, forward, 1)
HOOK(EmbeddingBag, forward, 3)
HOOK(FeatureAlphaDropout, forward, 1)
HOOK(Flatten, forward, 1)
HOOK(Fold, forward, 1)
HOOK(FractionalMaxPool2d, forward, 1)
HOOK(FractionalMaxPool2d, forward_with_indices, 1)
HOOK(FractionalMaxPool3d, forward, 1)
HOOK(FractionalMaxPool3d, forward_with_indices, 1)
HOOK(Functional, forward, 1)
HOOK(GELU, forward, 1)
HOOK(GLU, forward, 1)
HOOK(GRU, forward, 2)
HOOK(GRU, forward_with_packed_input, 2)
HOOK(GRUCell, forward, 2)
HOOK(GroupNorm, forward, 1)
HOOK(Hardshrink, forward, 1)
HOOK(Hardtanh, forward, 1)
HOOK(HingeEmbeddingLoss, forward, 2)
HOOK(HuberLoss, forward, 2)
HOOK(Identity, forward, 1)
HOOK(KLDivLoss, forward, 2)
HOOK(L1Loss, forward, 2)
HOOK_1D_TO_3D(LPPool, forward, 1)
HOOK(LSTM, forward, 2)
HOOK(LSTM, forward_with_packed_input, 2)
HOOK(LSTMCell, forward, 2)
HOOK(LayerNorm, forward, 1)
HOOK(LeakyReLU, forward, 1)
HOOK(Linear, forward, 1)
HOOK(LocalResponseNorm, forward, 1)
HOOK(LogSigmoid, forward, 1)
HOOK(LogSoftmax, forward, 1)
HOOK(MSELoss, forward, 2)
HOOK(MarginRankingLoss, forward, 3)
HOOK_1D_TO_3D(MaxPool, forward, 1)
HOOK_1D_TO_3D(MaxPool, forward_with_indices, 1)
HOOK_1D_TO_3D(MaxUnpool, forward, 3)
HOOK(Mish, forward, 1)
HOOK(MultiLabelMarginLoss, forward, 2)
HOOK(MultiLabelSoftMarginLoss, forward, 2)
HOOK(MultiMarginLoss, forward, 2)
HOOK(MultiheadAttention, forward, 7)
HOOK(NLLLoss, forward, 2)
HOOK(PReLU, forward, 1)
HOOK(PairwiseDistance, forward, 2)
HOOK(PixelShuffle, forward, 1)
HOOK(PixelUnshuffle, forward, 1)
HOOK(PoissonNLLLoss, forward, 2)
HOOK(RNN, forward, 2)
HOOK(RNN, forward_with_packed_input, 2)
HOOK(RNNCell, forward, 2)
HOOK(RReLU, forward, 1)
HOOK(ReLU, forward, 1)
HOOK(ReLU6, forward, 1)
HOOK(SELU, forward, 1)
HOOK(SiLU, forward, 1)
HOOK(Sigmoid, forward, 1)
HOOK(SmoothL1Loss, forward, 2)
HOOK(SoftMarginLoss, forward, 2)
HOOK(Softmax, forward, 1)
HOOK(Softmax2d, forward, 1)
HOOK(Softmin, forward, 1)
HOOK(Softplus, forward, 1)
HOOK(Softshrink, forward, 1)
HOOK(Softsign, forward, 1)
HOOK(Tanh, forward, 1)
HOOK(Tanhshrink, forward, 1)
HOOK(Threshold, forward, 1)
HOOK(Transformer, forward, 8)
HOOK(TransformerDecoder, forward, 6)
HOOK(TransformerDecoderLayer, forward, 6)
HOOK(TransformerEncoder, forward, 3)
HOOK(TransformerEncoderLayer, forward, 3)
HOOK(TripletMarginLoss, forward, 3)
HOOK(TripletMarginWithDistanceLoss, forward, 3)
HOOK(Unflatten, forward, 1)
HOOK(Unfold, forward, 1)
HOOK(Upsample, forward, 1)

HOOK_PADDINGS(ConstantPad)
HOOK_PADDINGS(ReflectionPad)
HOOK_PADDINGS(ReplicationPad)
HOOK_PADDINGS(ZeroPad)

}  // namespace torch::nn

bool looptap::interpose::forwards_are_bound() {
  using torch::nn::LinearImpl;
  const void* chosen = std::bit_cast<std::array<void*, 2>>(&LinearImpl::forward).front();
  return chosen != find_in_libtorch(typeid(LinearImpl), "forward");
}
