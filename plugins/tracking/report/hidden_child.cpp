#include "tracking/report/hidden_child.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <looptap/plugin/process.hpp>

// The name that sanitizers do not intercept. They would take the call for a fork.
extern "C" int raw_clone(int (*body)(void*), void* stack, int flags, void* argument,
                         ...) __asm__("__clone");

namespace looptap::plugins {
namespace {

struct Launch {
  char** command;
  char** environment;
  posix_spawn_file_actions_t actions;
  const std::atomic<bool>* is_cancelled;
};

/// It shares the job's memory, and borrows the thread-local state of the thread that waits for it.
int start_and_wait(void* given) {
  const Launch& launch = *static_cast<Launch*>(given);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const std::array<std::uintptr_t, 4> default_action{};
  syscall(SYS_rt_sigaction, SIGCHLD, &default_action, nullptr, _NSIG / 8);
  pid_t child = 0;
  if (posix_spawn(&child, launch.command[0], &launch.actions, nullptr, launch.command,
                  launch.environment) != 0)
    return 1;
  // A copy of one of the program's pipes would keep its reader waiting.
  constexpr long close_range = 436;
  syscall(close_range, 0, ~0U, 0);
  for (int status = 0; !*launch.is_cancelled;) {
    if (syscall(SYS_wait4, child, &status, WNOHANG, nullptr) != 0) return status == 0 ? 0 : 1;
    const timespec pause{0, 10'000'000};
    syscall(SYS_nanosleep, &pause, nullptr);
  }
  syscall(SYS_kill, child, SIGKILL);
  syscall(SYS_wait4, child, nullptr, 0, nullptr);
  return 1;
}

}  // namespace

std::optional<std::string> HiddenChild::run(std::vector<std::string> command) {
  const detail::ScratchFile output;
  std::vector<std::string> environment = detail::environment_with({"LD_PRELOAD="});
  std::vector<char*> words = detail::pointers_to(command);
  std::vector<char*> variables = detail::pointers_to(environment);
  Launch launch{words.data(), variables.data(), {}, &is_cancelled_};
  posix_spawn_file_actions_init(&launch.actions);
  posix_spawn_file_actions_adddup2(&launch.actions, output.descriptor(), STDOUT_FILENO);
  for (const int unused : {STDIN_FILENO, STDERR_FILENO})
    posix_spawn_file_actions_addopen(&launch.actions, unused, "/dev/null", O_RDWR, 0);

  // The program's handlers must not run in the process in between.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  alignas(16) std::array<char, 128 << 10> stack;  // NOLINT(*-member-init)
  const pid_t between =
      raw_clone(start_and_wait, stack.data() + stack.size(), CLONE_VM | CLONE_VFORK, &launch);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  posix_spawn_file_actions_destroy(&launch.actions);
  int status = 1;
  if (between > 0) waitpid(between, &status, __WALL);
  return status == 0 ? std::optional(output.contents()) : std::nullopt;
}

}  // namespace looptap::plugins
