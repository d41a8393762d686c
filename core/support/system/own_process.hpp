// How this process was started.
#pragma once

#include <unistd.h>

#include <fstream>
#include <string>

namespace looptap {

/// Calls `visit` with the name and the value of each environment variable.
template <class Visit>
void for_each_variable(const Visit& visit) {
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (const std::size_t sign = text.find('='); sign != text.npos)
      visit(std::string(text.substr(0, sign)), std::string(text.substr(sign + 1)));
  }
}

/// Calls `visit` with each word of the command line, after the flag that the word follows or "".
template <class Visit>
void for_each_argument(const Visit& visit) {
  std::ifstream file("/proc/self/cmdline", std::ios::binary);
  std::string flag;
  for (std::string word; std::getline(file, word, '\0');) {
    visit(flag, word);
    flag = word.starts_with('-') && word.find('=') == word.npos ? word : "";
  }
}

}  // namespace looptap
