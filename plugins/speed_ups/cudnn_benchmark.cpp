#include "speed_ups/setting.hpp"

namespace {

struct CudnnBenchmark : looptap::plugins::Setting {
  CudnnBenchmark()
      : Setting(LOOPTAP_CUDNN_BENCHMARK, "at::globalContext().setBenchmarkCuDNN(true);",
                "torch.backends.cudnn.benchmark = True") {}

  static void describe(looptap::Spec<CudnnBenchmark>& spec) {
    declare(spec, looptap::Exactness::rounding,
            "Lets cuDNN time its ways to make each shape of convolution, and keep the best.");
  }
};

}  // namespace

LOOPTAP_PLUGIN(CudnnBenchmark, "cudnn_benchmark")
