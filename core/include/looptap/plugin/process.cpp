#include <looptap/plugin/process.hpp>

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>
#include <memory>
#include <system_error>

namespace looptap::formats {
namespace {

using Scratch = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

/// Files and not pipes, so that neither side can block on the other.
Scratch make_scratch() {
  Scratch file(std::tmpfile(), std::fclose);
  if (!file)
    throw std::system_error(errno, std::generic_category(), "cannot make a temporary file");
  return file;
}

std::string contents(const Scratch& file) {
  std::string text(lseek(fileno(file.get()), 0, SEEK_END), '\0');
  text.resize(std::max<ssize_t>(pread(fileno(file.get()), text.data(), text.size(), 0), 0));
  return text;
}

std::vector<char*> pointers_to(std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  for (std::size_t i = 0; i < words.size(); ++i) pointers[i] = words[i].data();
  return pointers;
}

}  // namespace

Finished run_program(std::vector<std::string> command, std::vector<std::string> variables,
                     std::string_view input) {
  const std::vector<std::string> added = variables;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view name(*entry, std::strcspn(*entry, "=") + 1);
    const auto replaces = [&](const std::string& each) { return each.starts_with(name); };
    if (std::ranges::none_of(added, replaces)) variables.emplace_back(*entry);
  }
  const std::array streams{make_scratch(), make_scratch(), make_scratch()};
  if (pwrite(fileno(streams[0].get()), input.data(), input.size(), 0) != std::ssize(input)) {
    throw std::system_error(errno, std::generic_category(), "cannot write a temporary file");
  }
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int i = 0; i < 3; ++i)
    posix_spawn_file_actions_adddup2(&actions, fileno(streams.at(i).get()), i);
  pid_t child = 0;
  const int error = posix_spawnp(&child, command.front().c_str(), &actions, nullptr,
                                 pointers_to(command).data(), pointers_to(variables).data());
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0)
    throw std::system_error(error, std::generic_category(), "cannot run " + command.front());

  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return {status == 0, contents(streams[1]), contents(streams[2])};
}

}  // namespace looptap::formats
