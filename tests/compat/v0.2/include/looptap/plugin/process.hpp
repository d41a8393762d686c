// Running another program from inside a training process, whatever that has done to SIGCHLD.
#pragma once

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <memory>
#include <string>
#include <system_error>
#include <vector>

namespace looptap {

struct ProgramResult {
  bool succeeded;
  std::string output;
  std::string errors;
};

namespace detail {

/// Stands in for a pipe, so that neither process can block on the other.
class ScratchFile {
 public:
  ScratchFile() : file_(std::tmpfile(), std::fclose) {
    if (!file_)
      throw std::system_error(errno, std::generic_category(), "cannot make a temporary file");
  }
  int descriptor() const { return fileno(file_.get()); }
  std::string contents() const {
    std::string text(static_cast<std::size_t>(lseek(descriptor(), 0, SEEK_END)), '\0');
    const ssize_t got = pread(descriptor(), text.data(), text.size(), 0);
    text.resize(static_cast<std::size_t>(std::max<ssize_t>(got, 0)));
    return text;
  }

 private:
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
};

inline std::vector<char*> pointers_to(std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  for (std::size_t i = 0; i < words.size(); ++i) pointers[i] = words[i].data();
  return pointers;
}

inline std::vector<std::string> environment_with(const std::vector<std::string>& added) {
  std::vector<std::string> variables = added;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view name(*entry, std::strcspn(*entry, "=") + 1);
    const auto replaces = [&](const std::string& each) { return each.rfind(name, 0) == 0; };
    if (std::none_of(added.begin(), added.end(), replaces)) variables.emplace_back(*entry);
  }
  return variables;
}

}  // namespace detail

/// Runs a program from the PATH and waits for it. No word of `command` is expanded. `variables`
/// are added to its environment, as "NAME=value". Throws std::system_error if it cannot be started.
inline ProgramResult run_program(std::vector<std::string> command,
                                 const std::vector<std::string>& variables = {},
                                 std::string_view input = {}) {
  const std::string name = command.at(0);
  // waitpid cannot tell the exit status if this process ignores SIGCHLD or reaps children itself.
  // So a shell waits for the program, and writes the status to descriptor 3.
  command.insert(command.begin(), {"/bin/sh", "-c", R"((exec "$@" 3>&-); echo $? >&3)", "sh"});
  std::vector<std::string> environment = detail::environment_with(variables);
  const std::array<detail::ScratchFile, 4> streams;
  if (pwrite(streams[0].descriptor(), input.data(), input.size(), 0) !=
      static_cast<ssize_t>(input.size())) {
    throw std::system_error(errno, std::generic_category(), "cannot write a temporary file");
  }

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (std::size_t i = 0; i < streams.size(); ++i)
    posix_spawn_file_actions_adddup2(&actions, streams.at(i).descriptor(), static_cast<int>(i));
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &signals);  // background threads block all signals
  sigaddset(&signals, SIGCHLD);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
  pid_t child = 0;
  const int error =
      posix_spawn(&child, command.front().c_str(), &actions, &attributes,
                  detail::pointers_to(command).data(), detail::pointers_to(environment).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw std::system_error(error, std::generic_category(), "cannot run " + name);

  while (waitpid(child, nullptr, 0) < 0 && errno == EINTR) {
  }
  const std::string status = streams[3].contents();
  if (status == "126\n" || status == "127\n") {  // the shell could not run it, or not find it
    throw std::system_error(status == "126\n" ? EACCES : ENOENT, std::generic_category(),
                            "cannot run " + name);
  }
  return {status == "0\n", streams[1].contents(), streams[2].contents()};
}

}  // namespace looptap
