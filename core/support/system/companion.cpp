#include "support/system/companion.hpp"

#include <sys/socket.h>

#include <looptap/plugin/process.hpp>

namespace looptap {

void start_companion(std::vector<std::string> command, const std::vector<std::string>& variables,
                     bool may_print, detail::Descriptor& socket) {
  const std::string failure = "cannot start " + command.front();
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw std::system_error(errno, std::generic_category(), failure);
  detail::Descriptor theirs;
  socket.adopt(ends[0]);
  theirs.adopt(ends[1]);

  // The shell ends at once, and leaves the companion to the system.
  const bool prints = may_print && fcntl(STDERR_FILENO, F_GETFD) >= 0;
  command.insert(command.begin(),
                 {"/bin/sh", "-c",
                  prints ? R"("$@" </dev/null >&2 &)" : R"("$@" <>/dev/null >&0 2>&0 &)", "sh"});
  // One that imports torch is not to be observed.
  std::vector<std::string> environment = detail::environment_with(variables);
  std::erase_if(environment, [](const std::string& each) {
    return each.starts_with("LOOPTAP_") || each.starts_with("LD_PRELOAD=");
  });
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, theirs.get(), companion_socket);
  pid_t shell = 0;
  const int error =
      posix_spawn(&shell, command.front().c_str(), &actions, nullptr,
                  detail::pointers_to(command).data(), detail::pointers_to(environment).data());
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw std::system_error(error, std::generic_category(), failure);
  while (waitpid(shell, nullptr, 0) < 0 && errno == EINTR) {
  }
}

}  // namespace looptap
