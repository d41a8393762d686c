// looptap-check judges a run folder for the job that writes it, outside that job's process.
//
//   looptap-check RUN_FOLDER PAGE [json]  prints the report, and writes its page
//   looptap-check RUN_FOLDER              prints the id, a tab and the text of what to log now
#include <fmt/format.h>
#include <sys/prctl.h>

#include <csignal>
#include <looptap/plugin/files/atomic_file.hpp>
#include <looptap/plugin/files/file_lock.hpp>
#include <thread>

#include "analysis/report/report.hpp"
#include "formats/control/control_files.hpp"
#include "support/text/text.hpp"

/// The ranks of a job end at about the same time, and some rules compare their last facts.
static void wait_for_other_ranks(const std::filesystem::path& folder) {
  const looptap::formats::ControlFiles files(folder);
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(2);
  const std::vector<nlohmann::json> statuses = files.statuses();
  const std::int64_t ranks = statuses.empty() ? 0 : statuses.front().value("world_size", 0);
  for (std::int64_t rank = 1; rank < ranks; ++rank) {
    while (looptap::FileLock::is_held(files.lock(rank)) &&
           std::chrono::steady_clock::now() < deadline)
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

int main(int argc, char** argv) {
  using namespace looptap;
  try {
    if (argc < 2 || argc > 4)
      throw std::runtime_error("jobs start this program; use `looptap report`");
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (argc > 2) wait_for_other_ranks(argv[1]);
    const analysis::Report report(argv[1]);
    if (argc > 2) {
      constexpr auto replace = nlohmann::json::error_handler_t::replace;
      fmt::print("{}", argc == 4 ? report.facts().dump(-1, ' ', false, replace) : report.text());
      write_atomically(argv[2], report.html());
      return 0;
    }
    for (const analysis::Finding& each : report.judgement().findings) {
      if (each.severity == Severity::note || (each.flags & LOOPTAP_WAITS_FOR_END) != 0) continue;
      fmt::print("{0}\t{1} [{0}]{2}{3}\n", each.kind, each.text, each.advice.empty() ? "" : ". ",
                 trim(each.advice));
    }
    return 0;
  } catch (const std::exception& error) {
    std::fputs(error.what(), stderr);
    return 1;
  }
}
