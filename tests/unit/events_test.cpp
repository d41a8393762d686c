#include <thread>

#include "support/sandbox.hpp"

namespace test {
namespace {

using looptap::Event;
using looptap::Phase;
using looptap::Run;

/// Each event's name, and a space.
void record_events(Run& run, std::string& log) {
  run.on("*", [&log](const Event& event) { log += std::string(event.name()) + " "; });
}

void throw_no(const Event& /*event*/) { throw std::domain_error("no"); }

TEST_CASE("a loop that marks only its steps still gets Composer's events in order") {
  std::string log;
  Run run;
  record_events(run, log);
  {
    const auto epoch = run.epoch(1);
    const auto step = run.step();
  }
  run.close();
  CHECK(
      log ==
      "before_loop fit_start epoch_start before_dataloader after_dataloader batch_start batch_end "
      "batch_checkpoint epoch_end epoch_checkpoint fit_end ");
}

TEST_CASE("an iteration groups epochs") {
  std::string log;
  Run run;
  record_events(run, log);
  run.phase(Phase::iteration).end();
  CHECK(log == "before_loop fit_start iteration_start iteration_end iteration_checkpoint ");
}

TEST_CASE("counters advance before batch_end and epoch_end") {
  Names seen;
  Run run;
  for (const char* name : {"batch_start", "batch_end", "epoch_end"}) {
    run.on(name, [&](const Event& event) {
      const looptap::Position& at = event.position();
      seen.push_back(
          Json{at.epoch, at.batch, at.batch_in_epoch, at.sample, at.token_in_epoch}.dump());
    });
  }
  {
    const auto epoch = run.epoch();
    run.step().count(8, 100);
  }
  CHECK(seen == Names{"[0,0,0,0,0]", "[0,1,1,8,100]", "[1,1,0,8,0]"});
}

TEST_CASE("evaluation steps count apart") {
  std::string log;
  Run run;
  record_events(run, log);
  {
    const auto eval = run.phase(Phase::eval);
    const auto step = run.step();
    run.phase(Phase::forward).end();
  }
  CHECK(log ==
        "before_loop eval_standalone_start eval_start eval_batch_start eval_before_forward "
        "eval_after_forward "
        "eval_batch_end eval_end eval_standalone_end ");
  CHECK(run.position().batch == 0);
}

TEST_CASE("resuming in mid-epoch omits epoch_start, and counts past 32 bits") {
  std::string log;
  Run run;
  record_events(run, log);
  run.resume({.epoch = 2, .batch = 5'000'000'000, .batch_in_epoch = 3});
  const auto epoch = run.epoch();
  run.step().end();
  CHECK(log.starts_with("before_load after_load before_loop fit_start before_dataloader "));
  CHECK(run.position().batch == 5'000'000'001);
  CHECK(run.position().batch_in_epoch == 4);
}

TEST_CASE("an epoch that is paused, or stopped early, is carried on by the next") {
  Run run;
  auto first = run.epoch(3);
  run.step().end();
  first.pause();
  {
    const auto second = run.epoch(3);
    run.step().end();
    const Sandbox quiet;
    run.request_stop("enough");
  }
  CHECK(run.should_stop());
  CHECK(run.position().epoch == 0);
  CHECK(run.position().batch_in_epoch == 2);
}

TEST_CASE("users' events carry args, and those from other threads arrive on the loop's") {
  Names seen;
  Run run;
  const auto loop_thread = std::this_thread::get_id();
  run.on("reset", [&](const Event& event) {
    CHECK(std::this_thread::get_id() == loop_thread);
    CHECK(event.args().number("reward") == 2.5);
    seen.emplace_back(event.args().text("by").value_or("?"));
  });
  run.emit("reset", {{"reward", 2.5}, {"by", "loop"}});
  std::thread([&] { run.emit("reset", {{"reward", 2.5}, {"by", std::string("actor")}}); }).join();
  CHECK(seen == Names{"loop"});
  run.step().end();
  CHECK(seen == Names{"loop", "actor"});
}

TEST_CASE("a callback that throws is switched off, and the others go on") {
  const Sandbox sandbox;
  int failing = 0;
  int healthy = 0;
  Run run;
  run.on("batch_end", [&](const Event& event) { ++failing, throw_no(event); }, {.name = "fragile"});
  run.on("batch_end", [&](const Event&) { ++healthy; });
  for (int i = 0; i < 3; ++i) run.step().end();
  run.close();
  CHECK(failing == 1);
  CHECK(healthy == 3);
  CHECK(has(sandbox.printed(), "gaps:\n  callback 'fragile' failed at batch_end of step 1"));
}

TEST_CASE("a guard's error is never thrown by a destructor, and never lost") {
  bool checkpointed = false;
  Run run;
  run.on("batch_end", throw_no, {.guard = true});
  run.on("batch_checkpoint", [&](const Event&) { checkpointed = true; });
  SUBCASE("end() throws it") { CHECK_THROWS_AS(run.step().end(), std::domain_error); }
  SUBCASE("or the next step") {
    static_cast<void>(run.step());
    CHECK_THROWS_AS(static_cast<void>(run.step()), std::domain_error);
  }
  SUBCASE("or close") {
    static_cast<void>(run.step());
    CHECK_THROWS_AS(run.close(), std::domain_error);
  }
  CHECK_FALSE(checkpointed);
}

TEST_CASE("a step left by an exception is never checkpointed, and training can go on") {
  std::string log;
  Run run;
  const auto fail = [&] {
    const auto step = run.step();
    const auto forward = run.phase(Phase::forward);
    record_events(run, log);
    throw std::domain_error("out of memory");
  };
  CHECK_THROWS_AS(fail(), std::domain_error);
  CHECK(log == "batch_aborted ");
  run.step().end();
  CHECK(run.position().batch == 2);
}

TEST_CASE("callbacks that emit in a circle are stopped") {
  const Sandbox sandbox;
  Run run;
  run.on("metric", [&](const Event&) { run.log("again", 1); });
  run.log("loss", 1);
  CHECK(has(sandbox.printed(), "in a circle"));
}

TEST_CASE("misuse is an error") {
  Run run;
  SUBCASE("after close") {
    run.close();
    run.close();
    CHECK_THROWS_WITH(run.step().end(), "step() was called after the run was closed");
    CHECK_THROWS_AS(run.log("loss", 1), looptap::Error);
  }
  SUBCASE("inside a step") {
    const auto step = run.step();
    CHECK_THROWS_AS(run.step().end(), looptap::Error);
    CHECK_THROWS_AS(run.epoch().end(), looptap::Error);
    CHECK_THROWS_AS(run.resume({}), looptap::Error);
    std::thread([&] { CHECK_THROWS_AS(run.step().end(), looptap::Error); }).join();
  }
}

TEST_CASE("the program reads typed variables, and a wrong one names its line") {
  const auto config = looptap::Config::parse(
      "variables:\n  lr: 1e-3\n  big: 1_000_000_000_000\n  deep: {flag: yes}\n  n: -1\n");
  CHECK(config.variable<double>("lr") == 1e-3);
  CHECK(config.variable<std::int64_t>("big") == 1'000'000'000'000);
  CHECK(config.variable<bool>("deep.flag"));
  CHECK(config.variable("absent", "fallback") == "fallback");
  CHECK_THROWS_WITH(config.variable<int>("big"), doctest::Contains("<yaml>:3:8: 'variables.big'"));
  CHECK_THROWS_AS(config.variable<std::size_t>("n"), looptap::ConfigError);
  CHECK_THROWS_WITH(config.variable<int>("bigg"), doctest::Contains("is 'big' meant"));
}

}  // namespace
}  // namespace test
