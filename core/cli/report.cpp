#include "analysis/report/report.hpp"

#include <looptap/plugin/files/atomic_file.hpp>
#include <looptap/plugin/text.hpp>

#include "base/log.hpp"
#include "cli/gate.hpp"
#include "cli/shared.hpp"
#include "runtime/ranks/trainers.hpp"

namespace looptap::cli {

bool report(const std::vector<std::string>& folders, const registry::CheckChoices& choices,
            const std::string& output, bool json) {
  const std::filesystem::path folder = folders.back();
  const analysis::Report report(
      folder, choices,
      folders.size() > 1 ? std::optional<std::filesystem::path>(folders.front()) : std::nullopt);
  const std::filesystem::path file = std::filesystem::absolute(
      output.empty() ? folder / (folders.size() > 1 ? "comparison.html" : "report.html")
                     : std::filesystem::path(output));
  const std::vector<std::string> others = runtime::other_trainers(folder);
  if (json) {
    Json facts = report.facts();
    if (!others.empty()) facts["other_trainers"] = others;
    facts["report"] = file.string();
    print_json(facts);
  } else {
    std::fputs(report.text().c_str(), stdout);
  }
  std::fflush(stdout);
  write_atomically(file, report.html());
  base::log(LOOPTAP_LOG_INFO, "wrote " + file.string());
  for (const std::string& other : others)
    base::log(LOOPTAP_LOG_INFO, "another trainer under this run name has " + printable(other));
  return passes_gate(report);
}

}  // namespace looptap::cli
