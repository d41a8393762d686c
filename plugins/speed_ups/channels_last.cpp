#include "speed_ups/setting.hpp"

namespace {

struct ChannelsLast : looptap::plugins::Setting {
  ChannelsLast()
      : Setting(LOOPTAP_CHANNELS_LAST, "images = images.clone(torch::MemoryFormat::ChannelsLast);",
                "images = images.clone(memory_format=torch.channels_last)") {}

  static void describe(looptap::Spec<ChannelsLast>& spec) {
    declare(spec, looptap::Exactness::rounding,
            "Gives 2-D convolutions their input with the channels last, which the layers after "
            "them keep.");
  }
};

}  // namespace

LOOPTAP_PLUGIN(ChannelsLast, "channels_last")
