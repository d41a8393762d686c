#include <fmt/format.h>

#include "analysis/traces/trace_merge.hpp"
#include "base/log.hpp"
#include "cli/shared.hpp"

namespace looptap::cli {

void merge(const std::vector<std::string>& inputs, const std::string& output) {
  const analysis::MergeResult result =
      analysis::merge_traces({inputs.begin(), inputs.end()}, std::filesystem::absolute(output));
  print_warnings(result.warnings);
  base::log(LOOPTAP_LOG_INFO, fmt::format("wrote {}: {} events of {} ranks, from {} files", output,
                                          result.events, result.ranks.size(), result.files));
}

}  // namespace looptap::cli
