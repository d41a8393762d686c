#include "speed_ups/setting.hpp"

namespace {

struct FlushDenormals : looptap::plugins::Setting {
  FlushDenormals()
      : Setting(LOOPTAP_FLUSH_DENORMALS,
                "at::globalContext().setFlushDenormal(true);  // before the first operator",
                "torch.set_flush_denormal(True)  # before the first operator") {}

  static void describe(looptap::Spec<FlushDenormals>& spec) {
    declare(spec, looptap::Exactness::rounding,
            "Takes denormal numbers for zero, since many CPUs are slow with them.");
  }
};

}  // namespace

LOOPTAP_PLUGIN(FlushDenormals, "flush_denormals")
