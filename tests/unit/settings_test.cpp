#include <fstream>

#include "support/sandbox.hpp"

namespace test {
namespace {

TEST_CASE("get_bytes takes any unit, in any case") {
  CHECK(looptap::get_bytes("512") == 512);
  CHECK(looptap::get_bytes("512MiB") == 512 << 20);
  CHECK(looptap::get_bytes("1.5", "kb") == 1536);
  CHECK(looptap::get_bytes("2 ", "TB") == std::int64_t{2} << 40);
  for (const char* wrong : {"", "MiB", "-1", "3 apples", "1e30GiB"}) {
    CHECK_THROWS_AS(looptap::get_bytes(wrong), looptap::Error);
  }
}

TEST_CASE("a program's own settings are saved as JSON, and come back as variables") {
  const Sandbox box;
  const looptap::Run run(box.config("seed: 3"));
  const std::string text = "${not.a.reference} \"quoted\"\n";
  run.save_config({{"lr", 0.1}, {"layers", 3}, {"name", text}, {"bias", true}});
  CHECK(Json::parse(std::ifstream(run.folder() / "config.json")) ==
        Json{{"lr", 0.1}, {"layers", 3}, {"name", text}, {"bias", true}});
  const auto restored = looptap::Config::restore(run.folder());
  CHECK(restored.variable<double>("lr") == 0.1);
  CHECK(restored.variable<std::string>("name") == text);
  CHECK(restored.variable<bool>("bias"));
  CHECK(run.seed() == 3);

  std::ofstream(run.folder() / "theirs.json") << R"({"model": {"sizes": [4, 8]}})";
  CHECK(looptap::Config::restore(run.folder(), "theirs.json").variable<int>("model.sizes.1") == 8);
  CHECK_THROWS_WITH(looptap::Config::restore(run.folder(), "none.json"),
                    doctest::Contains("none.json: cannot read"));

  const looptap::Run without_files(box.config("", {"output_dir=null"}));
  without_files.save_config({{"lr", 0.1}});
  CHECK(!std::filesystem::exists(without_files.folder()));
}

}  // namespace
}  // namespace test
