#include "runtime/host/gpus_extension.hpp"

#include <stdexcept>

#include "base/failure_text.hpp"
#include "base/nvml.hpp"

namespace looptap::runtime {
namespace {

const char* read_gpus(looptap_gpu_fn visit, void* user) {
  return base::failure_of([&] {
    static const auto* const nvml = new base::Nvml;  // never freed: a run may close during exit()
    if (!nvml->problem().empty()) throw std::runtime_error(nvml->problem());
    for (const auto& [index, utilization, memory] : nvml->read()) {
      const looptap_gpu gpu{sizeof(looptap_gpu), index,
                            utilization ? std::int64_t{*utilization} : -1,
                            memory ? static_cast<std::int64_t>(memory->used) : -1,
                            memory ? static_cast<std::int64_t>(memory->free) : -1};
      visit(user, &gpu);
    }
  });
}

}  // namespace

const looptap_gpus& gpus_table() {
  static constexpr looptap_gpus table{sizeof(looptap_gpus), read_gpus};
  return table;
}

}  // namespace looptap::runtime
