// looptap-check judges a run folder for the job that writes it, outside that job's process.
//
//   looptap-check RUN_FOLDER PAGE   prints the report, and writes its page
//   looptap-check RUN_FOLDER        prints the id, a tab and the text of what is worth logging now
#include <fmt/format.h>
#include <sys/prctl.h>

#include <csignal>
#include <looptap/plugin/files/atomic_file.hpp>

#include "analysis/report/report.hpp"
#include "support/text/text.hpp"

int main(int argc, char** argv) {
  using namespace looptap;
  try {
    if (argc != 2 && argc != 3)
      throw std::runtime_error("jobs start this program; use `looptap report`");
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    const analysis::Report report(argv[1]);
    if (argc == 3) {
      fmt::print("{}", report.text());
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
