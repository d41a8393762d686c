// loops NAME STEPS [unseeded]
#include <cmath>

#include "loops/truth.hpp"

[[gnu::noinline]] double loops::simulate(double milliseconds) {
  volatile double position = 1;
  const auto iterations = static_cast<int>(milliseconds * 150'000);
  for (int i = 0; i < iterations; ++i) position = (position * 0.999) + (1 / (position + 2));
  return position;
}

int main(int argc, char** argv) try {
  if (argc < 3) {
    for (const auto& [name, loop] : loops::all_loops()) std::puts(name.c_str());
    return 0;
  }
  const std::shared_ptr<void> run = loops::start_run();
  torch::set_num_threads(1);
  if (argc == 3) torch::manual_seed(1);
  loops::Truth truth;
  loops::all_loops().at(argv[1])(truth, std::stoi(argv[2]));
  truth.print_shares();
} catch (const std::exception& error) {
  std::fprintf(stderr, "the program caught: %.600s\n", error.what());
  return 1;
}
