#include "runtime/host/tool_extensions.hpp"

#include <looptap/plugin/files/atomic_file.hpp>

#include "analysis/report/report.hpp"
#include "base/failure_text.hpp"
#include "base/nvml.hpp"

namespace looptap::runtime {
namespace {

const char* write_report(const char* run_folder, const char* html_path, const char** findings) {
  return base::failure_of([&] {
    const analysis::Report report(run_folder);
    write_atomically(html_path, report.html());
    *findings = base::keep_text(report.text());
  });
}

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

const looptap_report& report_table() {
  static constexpr looptap_report table{sizeof(looptap_report), write_report};
  return table;
}

const looptap_gpus& gpus_table() {
  static constexpr looptap_gpus table{sizeof(looptap_gpus), read_gpus};
  return table;
}

}  // namespace looptap::runtime
