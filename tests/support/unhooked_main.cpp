// With "forever", it never ends. Any other argument is a shell command to run after training, whose
// status becomes its own.
#include <sys/wait.h>

#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "mixed_training.hpp"

int main(int argc, char** argv) {
  const bool is_endless = argc > 1 && argv[1] == std::string_view("forever");
  if (is_endless && std::freopen("/dev/null", "w", stdout) == nullptr) return 1;
  train([](torch::nn::Module&) {},
        [&](const auto& body) {
          for (body(); is_endless;) body();  // NOLINT(bugprone-infinite-loop)
        });
  std::fflush(stdout);
  return argc > 1 ? WEXITSTATUS(std::system(argv[1])) : 0;  // NOLINT(bugprone-command-processor)
}
