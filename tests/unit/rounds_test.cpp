#include "infer/rounds.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <random>
#include <set>
#include <string>
#include <utility>

namespace {

using namespace looptap::infer;

/// Plays a loop in which each letter is a backward pass and an update of that group. The loss is
/// the update's index. All the groups exist throughout, and those in `running` run in every pass.
struct Played {
  Played(const std::string& updates, const std::string& groups, const std::string& running) {
    for (std::size_t i = 0; i < updates.size(); ++i) {
      std::vector<Peer> peers;
      for (const char group : groups)
        peers.push_back({group, group == updates[i] || running.find(group) != std::string::npos});
      rounds.backward(LossValue{static_cast<double>(i)}, {updates[i]});
      add(rounds.update(updates[i], peers));
      marked += updates[i] + std::string(std::exchange(has_ended, false) ? "|" : "");
    }
    add(rounds.finish());
  }

  void add(const Progress& progress) {
    steps += progress.steps;
    has_ended = progress.steps > 0;
    for (const Loss& loss : progress.losses) {
      losses += std::to_string(loss.step) + static_cast<char>(loss.group.value_or(':')) +
                std::to_string(static_cast<int>(loss.value.known)) + " ";
    }
  }

  Rounds rounds;
  std::int64_t steps = 0;
  bool has_ended = false;
  std::string marked;  // with a bar wherever a step ended
  std::string losses;
};

std::string repeated(const std::string& text, int times) {
  std::string all;
  while (times-- > 0) all += text;
  return all;
}

TEST_CASE("one optimizer's updates are steps") {
  const Played played("AAA", "A", "");
  CHECK(played.marked == "A|A|A|");
  CHECK(played.losses == "0:0 1:1 2:2 ");
}

TEST_CASE("a round ends when every group has had its turn, and keeps each one's last loss") {
  const Played played("CCGCCG", "CG", "CG");
  CHECK(played.marked == "CCG|CCG|");
  CHECK(played.losses == "0C1 0G2 1C4 1G5 ");
}

TEST_CASE("the last group's number of updates is learnt from the first round") {
  const Played played("GCCGCCGCC", "CG", "CG");
  CHECK(played.marked == "GC|CGCC|GCC|");
  CHECK(played.losses == "0G0 0C2 1G3 1C5 2G6 2C8 ");
}

TEST_CASE("groups that do not run in each other's turns still make one round") {
  CHECK(Played("ABABAB", "AB", "").marked == "AB|AB|AB|");
}

TEST_CASE("an optimizer whose model does not run is not waited for") {
  const Played played("AAAAAAAABBB", "AB", "");
  CHECK(played.marked == "AAAAAA|A|A|BB|B|");
  CHECK(played.steps == 11);
  CHECK(played.losses == "0:0 1:1 2:2 3:3 4:4 5:5 6:6 7:7 8:8 9:9 10:10 ");
}

TEST_CASE("a generator that runs only in its own turn is waited for in the first round") {
  CHECK(Played(repeated("CCCCCG", 20), "CG", "").steps == 20);
}

TEST_CASE("an actor and a scalar that take turns twice are part of their critic's round") {
  const Played played(repeated("CCASAS", 99) + "C", "CAS", "");
  CHECK(played.steps == 100);
  CHECK(played.marked.ends_with("|CCASAS|CCASAS|C"));
  CHECK(played.rounds.last_round() == std::map<Group, std::int64_t>{{'A', 2}, {'C', 2}, {'S', 2}});
}

TEST_CASE("steps that waited in vain for a frozen model's optimizer are counted late") {
  for (const int updates : {5, 128, 300}) {
    const Played played(std::string(updates, 'A'), "AF", "F");
    CHECK(played.steps == updates);
    CHECK(played.losses.ends_with(std::to_string(updates - 1) + ":" + std::to_string(updates - 1) +
                                  " "));
  }
  CHECK(Played(repeated("CG", 200), "CGF", "CGF").steps == 200);
}

TEST_CASE("a loop that stops in mid-round has made one step more") {
  CHECK(Played("CCGCCGC", "CG", "CG").steps == 3);
}

TEST_CASE("rounds are counted whatever the order and the number of their updates") {
  std::mt19937 random(16);  // NOLINT(*-msc*, *-random-generator-seed)
  for (int trial = 0; trial < 500; ++trial) {
    std::string groups = std::string("ABCD").substr(0, 2 + (random() % 3));
    std::ranges::shuffle(groups, random);
    const auto rounds = static_cast<int>(2 + (random() % 20));
    std::string updates;
    for (int round = 0; round < rounds; ++round) {
      for (const char group : groups) updates.append(1 + (random() % 5), group);
    }
    CAPTURE(updates);
    REQUIRE(Played(updates, groups, groups).steps == rounds);
  }
}

constexpr std::array two_groups{Peer{0, true}, Peer{1, true}};

TEST_CASE("accumulated losses add up, unless their gradients are thrown away") {
  Rounds rounds;
  rounds.backward(LossValue{100}, {0});
  rounds.zero_grad(0);
  rounds.backward(LossValue{1}, {0});
  rounds.backward(LossValue{2}, {0});
  const Progress progress = rounds.update(0, std::span(two_groups).first(1));
  REQUIRE(progress.losses.size() == 1);
  CHECK(progress.losses[0].value.get() == 3);
}

TEST_CASE("a loop that clears its gradients just before each update still has its losses") {
  Rounds rounds;
  std::vector<Group> reached;
  SUBCASE("with the groups that its pass reaches") { reached = {0}; }
  SUBCASE("where those are not known") {}
  rounds.backward(LossValue{4}, reached);
  rounds.zero_grad(0);
  const Progress progress = rounds.update(0, std::span(two_groups).first(1));
  REQUIRE(progress.losses.size() == 1);
  CHECK(progress.losses[0].value.get() == 4);
  CHECK(rounds.update(0, std::span(two_groups).first(1)).losses.empty());
}

TEST_CASE("one loss for two optimizers has no name, and two losses go to the groups they are for") {
  Rounds rounds;
  rounds.backward(LossValue{1}, {0, 1});
  rounds.update(0, two_groups);
  const Progress shared = rounds.update(1, two_groups);
  REQUIRE(shared.losses.size() == 1);
  CHECK(!shared.losses[0].group);

  rounds.backward(LossValue{2}, {0});
  rounds.backward(LossValue{3}, {0, 1});
  rounds.update(0, two_groups);
  const Progress apart = rounds.update(1, two_groups);
  REQUIRE(apart.losses.size() == 2);
  CHECK(apart.losses[0].value.get() == 2);
  CHECK(apart.losses[1].value.get() == 3);
}

TEST_CASE("the user's choice of optimizer ends a step") {
  Rounds rounds;
  CHECK(rounds.update(0, two_groups, false).steps == 0);
  CHECK(rounds.update(1, two_groups, false).steps == 0);
  CHECK(rounds.update(0, two_groups, true).steps == 1);
}

}  // namespace
