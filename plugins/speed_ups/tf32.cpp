#include "speed_ups/setting.hpp"

namespace {

struct Tf32 : looptap::plugins::Setting {
  Tf32()
      : Setting(LOOPTAP_TF32, "at::globalContext().setAllowTF32CuBLAS(true);",
                "torch.backends.cuda.matmul.allow_tf32 = True") {}

  static void describe(looptap::Spec<Tf32>& spec) {
    declare(spec, looptap::Exactness::lower_precision,
            "Lets a GPU multiply float32 matrices with 10 bits of mantissa.");
  }
};

}  // namespace

LOOPTAP_PLUGIN(Tf32, "tf32")
