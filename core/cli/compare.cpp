#include <fmt/format.h>

#include <looptap/plugin/files/atomic_file.hpp>

#include "analysis/comparison/comparison.hpp"
#include "base/log.hpp"
#include "cli/shared.hpp"

namespace looptap::cli {

bool compare(const std::vector<std::string>& folders, const CompareArgs& args, bool json) {
  if (folders.size() < 2 && (args.fail_if_slower || args.fail_if_larger))
    throw ConfigError("a limit needs two runs or more; give the baseline's folder first");
  const analysis::Comparison comparison(folders, {args.fail_if_slower, args.fail_if_larger});
  const std::filesystem::path file = std::filesystem::absolute(
      args.output.empty() ? std::filesystem::path(folders.back()) / "comparison.html"
                          : std::filesystem::path(args.output));
  nlohmann::json facts = comparison.facts();
  facts["report"] = file.string();
  json ? print_json(facts) : fmt::print("{}", analysis::comparison_in_words(facts));
  std::fflush(stdout);
  write_atomically(file, comparison.html());
  base::log(LOOPTAP_LOG_INFO, "wrote " + file.string());
  return comparison.passes();
}

}  // namespace looptap::cli
