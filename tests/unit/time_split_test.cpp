#include "infer/time_split.hpp"

#include <doctest/doctest.h>

#include <string>
#include <utility>

namespace {

using namespace looptap::infer;

/// A loop whose every action takes exactly as long as it says.
struct Timeline final : ThreadClock {
  Tick now() override { return time; }
  Tick begin_interval(Tick now) override {
    blocked = 0;
    return now;
  }
  Tick blocked_in(Tick /*begin*/, Tick /*end*/) override { return std::exchange(blocked, 0); }

  Timeline& computes(Tick ticks) {
    time += ticks;
    return *this;
  }
  Timeline& waits(Tick ticks) {
    blocked += ticks;
    return computes(ticks);
  }
  Timeline& in(Share share, Tick ticks) {
    split.enter(share);
    time += ticks;
    split.leave();
    return *this;
  }
  enum class Gradients : std::uint8_t { off, on, recorded };
  Timeline& calls(const char* name, Tick ticks, Gradients gradients = Gradients::on) {
    split.begin_operator(kind_of_operator(name), gradients != Gradients::off);
    time += ticks;
    split.end_operator(gradients == Gradients::recorded);
    return *this;
  }
  Timeline& trains() {
    return in(Share::forward, 1).in(Share::backward, 2).in(Share::optimizer, 3);
  }

  std::string shares() {
    const Shares<Tick> taken = split.take_step();
    std::string text;
    for (std::size_t i = 0; i < share_names.size(); ++i) {
      if (taken.all.at(i) > 0)
        text += share_names.at(i) + (" " + std::to_string(taken.all.at(i))) + " ";
    }
    CHECK(taken.total() == time);
    return text;
  }

  Tick time = 0;
  Tick blocked = 0;
  TimeSplit split{*this, 10};
};
using enum Timeline::Gradients;

TEST_CASE("waiting and building tensors before a forward pass are data, and computing is not") {
  CHECK(Timeline()
            .waits(50)
            .calls("aten::randn", 20)
            .computes(70)
            .calls("aten::sin", 5)
            .trains()
            .shares() == "data 70 forward 1 backward 2 optimizer 3 other 75 ");
}

TEST_CASE("a wait between microbatches is data, and one before the update is not") {
  Timeline loop;
  loop.in(Share::forward, 1).in(Share::backward, 2).waits(40).in(Share::forward, 1);
  loop.in(Share::backward, 2).waits(30).in(Share::optimizer, 3);
  CHECK(loop.shares() == "data 40 forward 2 backward 4 optimizer 3 other 30 ");
}

TEST_CASE("a loader's own code is data up to its stack, and no further") {
  Timeline loop;
  loop.split.begin_batch();
  loop.computes(100).calls("aten::sin", 7).split.end_batch();
  CHECK(loop.computes(50).trains().shares() ==
        "data 107 forward 1 backward 2 optimizer 3 other 50 ");
}

TEST_CASE("what follows inference is no data") {
  CHECK(Timeline()
            .in(Share::inference, 5)
            .calls("aten::softmax", 4, off)
            .waits(90)
            .trains()
            .shares() == "forward 1 backward 2 optimizer 3 inference 9 other 90 ");
}

TEST_CASE("an evaluation has its own loading, and the next batch is data again") {
  Timeline loop;
  loop.waits(20).in(Share::eval, 5).waits(20).in(Share::eval, 5).waits(30).trains();
  CHECK(loop.shares() == "data 30 forward 1 backward 2 optimizer 3 eval 50 ");
}

TEST_CASE("operators alone make a forward pass, inference and an update") {
  Timeline loop;
  loop.calls("aten::mm", 8, off)
      .calls("aten::mm", 30, recorded)
      .computes(60)
      .calls("aten::rand", 4);
  loop.in(Share::backward, 2).calls("aten::mm", 6, off).split.note_update();
  CHECK(loop.shares() == "forward 34 backward 2 optimizer 6 inference 8 other 60 ");
}

TEST_CASE("the code of a differentiable function is forward, unless it fails") {
  Timeline loop;
  loop.split.begin_function();
  loop.computes(40).split.end_function();
  loop.split.begin_function();
  CHECK(loop.computes(25).in(Share::backward, 2).shares() == "forward 40 backward 2 other 25 ");
}

TEST_CASE("our own time is taken out of whatever it interrupts") {
  Timeline loop;
  loop.split.enter(Share::forward);
  loop.computes(10).split.enter_aside(Share::looptap);
  loop.computes(4).split.leave();
  loop.split.leave();
  CHECK(loop.shares() == "forward 10 looptap 4 ");
}

TEST_CASE("a light step's long forward pass is divided as those of full steps were") {
  Timeline loop;
  const auto full_step = [&](Tick forward, Tick own_code) {
    loop.in(Share::forward, forward).computes(own_code).in(Share::backward, 2).split.take_step();
    loop.split.learn_from_step();
  };
  const auto light_step = [&](Tick forward) {
    loop.split.set_light(true);
    loop.split.begin_forward_at(loop.time);
    loop.split.end_light_step(loop.computes(forward).time);
    loop.split.set_light(false);
    const Shares<Tick> shares = loop.split.take_light_steps();
    return std::pair(shares[Share::forward], shares[Share::other]);
  };
  full_step(100, 0);
  CHECK(light_step(400'000) == std::pair<Tick, Tick>(0, 400'000));
  full_step(300'000, 100'000);
  CHECK(light_step(800'000) == std::pair<Tick, Tick>(600'000, 200'000));
  CHECK(light_step(120) == std::pair<Tick, Tick>(120, 0));
  CHECK(light_step(9'000'000) == std::pair<Tick, Tick>(0, 9'000'000));
}

TEST_CASE("a loop that marks its data has no other") {
  Timeline loop;
  loop.split.leave_data_to_marks();
  CHECK(loop.in(Share::data, 9).waits(50).trains().shares() ==
        "data 9 forward 1 backward 2 optimizer 3 other 50 ");
}

}  // namespace
