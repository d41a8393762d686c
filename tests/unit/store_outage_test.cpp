#include <algorithm>
#include <ctime>
#include <fstream>

#include "support/sandbox.hpp"

namespace test {
namespace {

std::int64_t own_cpu_ns() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return (time.tv_sec * 1'000'000'000) + time.tv_nsec;
}

TEST_CASE("a file costs the loop no more when thousands wait for a store that is down") {
  const Sandbox box;
  looptap::Run run(box.config("{close_timeout_seconds: 0.1, stores: [folder: {root: copies}]}"));
  std::ofstream(box.folder() / "copies/down") << "a file, where the store needs a folder";
  std::vector<std::int64_t> costs;
  for (int i = 0; i < 10'000; ++i) {
    const std::string name = std::to_string(i);
    const std::string path = run.folder() / name;
    std::ofstream(path).put('x');
    const std::string artifact_name = "down/" + name;
    const std::int64_t before = own_cpu_ns();
    run.emit("artifact", {{"path", path}, {"artifact_name", artifact_name}});
    costs.push_back(own_cpu_ns() - before);
  }
  run.close();
  CHECK(has(box.printed(), "did not store 10000 files"));
  // The cheapest of many, in this thread's CPU time, which other work on the machine cannot raise.
  const std::int64_t early = *std::min_element(costs.begin(), costs.begin() + 1000);
  const std::int64_t late = *std::min_element(costs.end() - 1000, costs.end());
  CHECK(late <= 10 * std::max<std::int64_t>(early, 2000));
}

}  // namespace
}  // namespace test
