#include "cli/gate.hpp"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <set>

#include "base/log.hpp"

namespace looptap::cli {
namespace {

/// Returns the program's wait status. Meanwhile it passes on signals that other processes send.
/// Signals from the terminal, such as Ctrl-C, reach the program directly.
int wait_for_program(pid_t program, const sigset_t& all) {
  for (int status = 0;;) {
    siginfo_t sent{};
    const int signal = sigwaitinfo(&all, &sent);
    if (signal == SIGCHLD && waitpid(program, &status, WNOHANG) == program) return status;
    if (signal > 0 && signal != SIGCHLD && sent.si_code <= 0 && sent.si_pid != program)
      kill(program, signal);
  }
}

[[noreturn]] void die_by(int signal) {
  const rlimit no_core_file{};  // the program has written its own
  setrlimit(RLIMIT_CORE, &no_core_file);
  std::signal(signal, SIG_DFL);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  raise(signal);
  _exit(128 + signal);
}

}  // namespace

bool passes_gate(const analysis::Report& report) {
  for (const std::string& reason : report.judgement().gate_failures)
    base::log(LOOPTAP_LOG_ERROR, "the run fails its checks: " + reason);
  return report.judgement().gate_failures.empty();
}

void fork_behind_gate(const std::string& fail_on) {
  std::string list =
      std::filesystem::absolute(std::filesystem::temp_directory_path()) / "looptap-runs-XXXXXX";
  if (close(mkstemp(list.data())) != 0)
    throw std::system_error(errno, std::generic_category(), "cannot make " + list);
  setenv("LOOPTAP_RUN_LIST", list.c_str(), 1);
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  for (const int job_control : {SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT}) sigdelset(&all, job_control);
  sigprocmask(SIG_BLOCK, &all, &before);
  const auto on_child = std::signal(SIGCHLD, SIG_DFL);
  const pid_t program = fork();
  if (program < 0) throw std::system_error(errno, std::generic_category(), "cannot fork");
  if (program == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    std::signal(SIGCHLD, on_child);
    sigprocmask(SIG_SETMASK, &before, nullptr);
    return;
  }

  const int status = wait_for_program(program, all);
  std::set<std::string> folders;
  std::ifstream stream(list);
  for (std::string folder; std::getline(stream, folder, '\0');) folders.insert(folder);
  unlink(list.c_str());
  if (WIFSIGNALED(status)) die_by(WTERMSIG(status));
  if (WEXITSTATUS(status) != 0) _exit(WEXITSTATUS(status));
  sigprocmask(SIG_SETMASK, &before, nullptr);
  if (folders.empty())
    throw std::runtime_error("the program recorded no run, so nothing could be checked");
  bool passes = true;
  for (const std::string& folder : folders)
    passes &= passes_gate(analysis::Report(folder, {.fail_on = fail_on}));
  _exit(passes ? 0 : 1);
}

}  // namespace looptap::cli
