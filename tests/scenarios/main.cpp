#include "scenario.hpp"

int scenarios_main(int argc, char** argv) {
  try {
    const std::map<std::string, void (*)(looptap::Run&)> scenarios{
        {"epochs", scenario::epochs},
        {"trained_epochs", scenario::trained_epochs},
        {"stages", scenario::stages},
        {"large_state", scenario::large_state},
        {"sparse", scenario::sparse},
        {"new_head", scenario::new_head},
        {"twin", scenario::twin},
        {"script", scenario::script},
        {"resumable", scenario::resumable},
        {"echo_file", scenario::echo_file},
        {"v0.1", scenario::as_of_0_1},
        {"v0.2", scenario::as_of_0_2},
        {"gan", scenario::gan},
        {"reinforce", scenario::reinforce},
        {"raw_tensors", scenario::raw_tensors},
        {"physics", scenario::physics},
        {"leaves_early", scenario::leaves_early},
        {"large_parameters", scenario::large_parameters},
        {"sparse_embedding", scenario::sparse_embedding}};
    auto run = looptap::Run::from_env();
    scenarios.at(argc > 1 ? argv[1] : "")(run);
    run.close();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return dynamic_cast<const looptap::ConfigError*>(&error) != nullptr ? 2 : 1;
  }
  return 0;
}
