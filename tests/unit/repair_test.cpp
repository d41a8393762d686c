#include "formats/trace/repair.hpp"

#include <random>

#include "support/sandbox.hpp"

namespace test {
namespace {

TEST_CASE("the quick check of an event agrees with a full parser, whatever is changed in it") {
  const std::string event = R"({"name": "a b", "ts": -10.25,"args":{"x": [0, 1, {}], "y": []}})";
  const std::string alphabet = "{}[]\",:.-01e \n\\t\xFF";
  std::mt19937 random(1);  // NOLINT(*-random-generator-seed)
  int valid = 0;
  int disagreements = 0;
  for (int round = 0; round < 20'000; ++round) {
    std::string text = event;
    for (int edit = 0; edit <= round % 2; ++edit)
      text.replace(random() % text.size(), random() % 2, random() % 2,
                   alphabet[random() % alphabet.size()]);
    const bool is_valid = Json::accept(text);
    valid += is_valid ? 1 : 0;
    disagreements += looptap::formats::is_json(text) != is_valid ? 1 : 0;
  }
  CHECK(valid > 1000);
  CHECK(disagreements == 0);
}

}  // namespace
}  // namespace test
