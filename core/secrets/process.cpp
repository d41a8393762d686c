// The secrets of this process's environment and command line.
#include <fnmatch.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <array>
#include <atomic>

#include "secrets/known.hpp"
#include "secrets/names.hpp"
#include "secrets/redact.hpp"
#include "support/system/own_process.hpp"

namespace looptap::secrets {
namespace {

void learn_from_pair(std::string_view name, std::string_view value) {
  learn_from(value);
  if (is_secret(hint_of(name), value)) withhold(value);
}

void learn_from_argument(const std::string& flag, const std::string& word) {
  const std::size_t sign = word.find('=');
  if (sign < word.find_first_of(" /")) learn_from_pair(word.substr(0, sign), word.substr(sign + 1));
  learn_from_pair(word.starts_with('-') ? "" : flag, word);
  learn_from(flag + " " + word);
}

/// looptap's own threads leave the environment alone, since the program may be changing it.
bool is_background_thread() {
  constinit thread_local std::array<char, 17> name{};
  if (name.front() == '\0') prctl(PR_GET_NAME, name.data());
  return std::string_view(name.data()).starts_with("lt:");
}

}  // namespace

void learn_from_process() noexcept {
  static constinit std::atomic<std::uintptr_t> learnt{0};
  if (is_background_thread()) return;
  std::uintptr_t state = 1;  // setenv gives each new value a new address
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry)
    state = (state * 31) + reinterpret_cast<std::uintptr_t>(*entry);
  if (state == learnt) return;
  try {
    if (learnt == 0) for_each_argument(learn_from_argument);
    for_each_variable(learn_from_pair);
    learnt = state;
  } catch (const std::bad_alloc&) {
    return;  // the next call tries again
  }
}

void withhold_variables(const std::string& glob) {
  for_each_variable([&](const std::string& name, std::string_view value) {
    if (fnmatch(glob.c_str(), name.c_str(), 0) == 0) withhold(value);
  });
}

std::string variable_holding(std::string_view value) {
  std::string found;
  if (value.size() < shortest_known) return found;
  for_each_variable([&](std::string_view name, std::string_view held) {
    if (held == value && name.find_first_of("} ") == name.npos &&
        (found.empty() || hint_of(name) > hint_of(found)))
      found = name;
  });
  return found;
}

}  // namespace looptap::secrets
