// Built three times: with no line of looptap's, WITH_RUN alone, and WITH_STEPS too.
#include "loops/marks.hpp"

#ifdef WITH_RUN
#include <looptap/torch/watch.hpp>

namespace {
looptap::Run* the_run = nullptr;
}
#endif

std::shared_ptr<void> loops::start_run() {
#ifdef WITH_RUN
  const auto run = std::make_shared<looptap::Run>(looptap::Config::from_env());
  the_run = run.get();
  return run;
#else
  return nullptr;
#endif
}

std::shared_ptr<void> loops::mark_step() {
#ifdef WITH_STEPS
  return std::make_shared<looptap::Step>(the_run->step());
#else
  return nullptr;
#endif
}
