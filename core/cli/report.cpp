#include "analysis/report/report.hpp"

#include <looptap/plugin/files/atomic_file.hpp>

#include "base/log.hpp"
#include "cli/shared.hpp"

namespace looptap::cli {

void report(const std::vector<std::string>& folders, const std::string& output, bool json) {
  const std::filesystem::path folder = folders.back();
  const analysis::Report report(folder, folders.size() > 1
                                            ? std::optional<std::filesystem::path>(folders.front())
                                            : std::nullopt);
  const std::filesystem::path file = std::filesystem::absolute(
      output.empty() ? folder / (folders.size() > 1 ? "comparison.html" : "report.html")
                     : std::filesystem::path(output));
  if (json) {
    Json facts = report.facts();
    facts["report"] = file.string();
    print_json(facts);
  } else {
    std::fputs(report.text().c_str(), stdout);
  }
  std::fflush(stdout);
  write_atomically(file, report.html());
  base::log(LOOPTAP_LOG_INFO, "wrote " + file.string());
}

}  // namespace looptap::cli
