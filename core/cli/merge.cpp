#include <fmt/format.h>

#include "analysis/traces/trace_merge.hpp"
#include "base/log.hpp"
#include "cli/shared.hpp"

namespace looptap::cli {

void merge(const std::vector<std::string>& inputs, const std::string& output) {
  const analysis::MergeResult result =
      analysis::merge_traces({inputs.begin(), inputs.end()}, std::filesystem::absolute(output));
  print_warnings(result.warnings);
  const auto counted = [](auto count, const char* noun) {
    return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
  };
  base::log(LOOPTAP_LOG_INFO,
            fmt::format("wrote {}: {} of {}, from {}", output, counted(result.events, "event"),
                        counted(result.ranks.size(), "rank"), counted(result.files, "file")));
}

}  // namespace looptap::cli
