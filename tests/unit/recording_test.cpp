#include <cmath>
#include <latch>
#include <random>
#include <thread>

#include "support/sandbox.hpp"

namespace test {
namespace {

using looptap::Action;
using looptap::Phase;
using looptap::Run;
using namespace std::chrono_literals;

const char* const window_each_step = "{cyclic: {warmup: 0, active: 1, repeat: 0}}";

TEST_CASE("any name, and a counter that is no number, give strict JSON") {
  const Sandbox sandbox;
  Run run(sandbox.tracing());
  {
    const auto step = run.step();
    run.span("a \"quote\", \\ and\nnewline é", "cat\"egory").end();
    run.span("byte \xFF, half \xC3").end();
    run.counter("fine", 2.5);
    run.counter("broken", std::nan(""));
    run.log("loss", -HUGE_VAL);
  }
  run.close();
  const Trace trace = sandbox.merged();
  CHECK(trace.one("a \"quote\", \\ and\nnewline é")["cat"] == "cat\"egory");
  CHECK(trace.find("byte \uFFFD, half \uFFFD").size() == 1);
  CHECK(trace.one("fine", "C")["args"]["value"] == 2.5);
  CHECK(trace.one("broken", "i")["args"]["value"] == "NaN");
  CHECK(trace.one("loss", "i")["args"]["value"] == "-Infinity");
}

TEST_CASE("1,000 spans of 100 ns keep their order and length when read as doubles") {
  const Sandbox sandbox;
  Run run(sandbox.tracing());
  {
    const auto step = run.step();
    for (int i = 0; i < 1000; ++i) {
      const auto span = run.span("tiny", std::to_string(i));
      spin(100ns);
    }
  }
  run.close();
  const std::vector<Json> spans = sandbox.merged().find("tiny");
  REQUIRE(spans.size() == 1000);
  double previous_end = 0;
  int faults = 0;
  for (std::size_t i = 0; i < spans.size(); ++i) {
    const double begin = spans[i]["ts"];
    const double length = spans[i]["dur"];
    if (spans[i]["cat"] != std::to_string(i) || begin < previous_end || length < 0.09) ++faults;
    previous_end = begin + length;
  }
  CHECK(faults == 0);
}

TEST_CASE("times are Unix times") {
  const Sandbox sandbox;
  const auto wall = [] { return std::chrono::system_clock::now().time_since_epoch() / 1ns; };
  Run run(sandbox.tracing());
  const auto before = wall();
  {
    const auto step = run.step();
    spin(20ms);
  }
  const auto after = wall();
  run.close();
  const Trace trace = sandbox.merged();
  const Json step = trace.one("event/batch");
  const std::int64_t base = trace.whole["baseTimeNanoseconds"];
  CHECK(base + begin_ns(step) > before - 100'000);
  CHECK(base + end_ns(step) < after + 100'000);
  CHECK(step["dur"] > 19'900);
  CHECK(run.position().batch_wct > 0.0199);
}

TEST_CASE("a span that is open across a window's edge is clipped into each window") {
  const Sandbox sandbox;
  Run run(sandbox.tracing(window_each_step));
  std::latch begun(1);
  std::latch finish(1);
  std::thread worker([&] {
    LOOPTAP_SPAN(run, "slow load");
    begun.count_down();
    finish.wait();
  });
  begun.wait();
  {
    LOOPTAP_SPAN(run, "around the loop");
    for (int i = 0; i < 3; ++i) run.step().end();
  }
  finish.count_down();
  worker.join();
  run.close();

  const Trace middle(sandbox.folder() / "r/traces/ep0-ba2-rank0.json");
  const Json step = middle.one("event/batch");
  for (const char* name : {"slow load", "around the loop"}) {
    CHECK(middle.one(name)["args"]["clipped"] == true);
    CHECK(contains(middle.one(name), step));
    CHECK(sandbox.merged().find(name).size() == 3);
  }
  CHECK(middle.one("slow load")["tid"] != step["tid"]);
}

TEST_CASE("the program's computing before a step is data only if the loop marks it so") {
  const Sandbox sandbox;
  Run run(sandbox.tracing("{cyclic: {wait: 1, warmup: 0, active: 1}}"));
  bool marks = false;
  bool encloses = false;
  SUBCASE("plain") {}
  SUBCASE("marked") { marks = true; }
  SUBCASE("inside a span of the user's") { encloses = true; }
  for (int i = 0; i < 3; ++i) {
    const looptap::Span outer = encloses ? run.span("iteration") : looptap::Span();
    if (marks) {
      const auto data = run.phase(Phase::data);
      spin(2ms);
    } else {
      spin(2ms);
    }
    run.step().end();
  }
  run.close();
  const Trace trace = sandbox.merged();
  CHECK(trace.one("event/batch")["args"]["batch"] == 1);
  const auto gap = trace.one(marks ? "event/dataloader" : "event/between_steps");
  CHECK(gap["dur"] > 1990);
  CHECK(end_ns(gap) <= begin_ns(trace.one("event/batch")));
}

TEST_CASE("evaluation between two steps is not taken for a wait for data") {
  const Sandbox sandbox;
  Run run(sandbox.tracing());
  run.step().end();
  run.phase(Phase::eval).end();
  spin(1ms);
  run.step().end();
  run.close();
  const Trace trace = sandbox.merged();
  CHECK(end_ns(trace.one("event/eval")) <= begin_ns(trace.one("event/between_steps")));
}

TEST_CASE("markers") {
  const Sandbox sandbox;
  Run run(sandbox.tracing("{cyclic: {warmup: 1, active: 2}}"));
  run.marker("io", {.categories = {"old"}, .record_instant_on_start = true});
  run.marker("io", {.categories = {"disk", "slow"}, .record_instant_on_finish = true});
  auto saving = run.marker("saving", {.actions = {Action::active_and_save}});
  auto edge = run.marker("edge", {.record_instant_on_finish = true});
  for (int i = 0; i < 5; ++i) {
    const auto step = run.step();
    run.marker("io").start();
    CHECK_THROWS_AS(run.marker("io").start(), looptap::Error);
    run.marker("io").finish();
    CHECK_THROWS_AS(run.marker("io").finish(), looptap::Error);
    saving.span().end();
    saving.instant();
    saving.counter({{"step", i}, {"half", i / 2.0}});
    edge.span().end();
    run.instant("tick", "clock");
  }
  run.close();

  const Trace trace = sandbox.merged();
  REQUIRE(trace.find("io").size() == 3);
  CHECK(trace.find("io")[0]["cat"] == "disk,slow");
  REQUIRE(trace.find("io", "i").size() == 3);  // later options replace only the categories
  CHECK(begin_ns(trace.find("io", "i")[1]) == begin_ns(trace.find("io")[1]));
  CHECK(begin_ns(trace.find("edge", "i").at(1)) == end_ns(trace.find("edge").at(1)));
  CHECK(contains(trace.find("event/batch").at(2), trace.one("saving")));
  CHECK(trace.find("saving", "i").size() == 1);
  CHECK(trace.one("saving", "C")["args"] == Json{{"step", 2}, {"half", 1.0}});
  CHECK(trace.find("tick", "i").size() == 3);
}

TEST_CASE("a span that cannot nest gets a track of its own, and the step stays on its thread") {
  const Sandbox sandbox;
  Run run(sandbox.tracing());
  looptap::Span into_step = run.span("into the step");
  looptap::Span out_of_step;
  {
    const auto step = run.step();
    into_step.end();
    out_of_step = run.span("out of the step");
    for (int i = 0; i < 600; ++i) {  // more than a thread has slots
      std::thread([moved = run.span("handed over")]() mutable { moved.end(); }).join();
    }
  }
  out_of_step.end();
  run.close();
  const Trace trace = sandbox.merged();
  CHECK(trace.find("event/batch").size() == 1);
  CHECK(trace.find("into the step", "b").size() == 1);
  CHECK(trace.find("out of the step", "e").size() == 1);
  CHECK(trace.find("handed over", "b").size() == 600);
}

TEST_CASE("spans too deep to hold are counted") {
  const Sandbox sandbox;
  Run run(sandbox.tracing());
  {
    const auto step = run.step();
    std::vector<looptap::Span> spans(300);
    for (looptap::Span& span : spans) span = run.span("deep");
    while (!spans.empty()) spans.pop_back();
  }
  run.close();
  const Trace trace = sandbox.merged();
  CHECK(trace.find("deep").size() == 249);
  CHECK(trace.whole["droppedRecords"] == 51);
  CHECK(has(sandbox.printed(), "51 spans were dropped"));
}

TEST_CASE("with threads that come and go across many windows, each record arrives once") {
  const Sandbox sandbox;
  Run run(sandbox.tracing(window_each_step));
  constexpr int threads = 12;
  constexpr int rounds = 700;
  std::atomic<bool> done{false};
  const auto work = [&](unsigned seed) {
    std::mt19937 random(seed);
    std::array<looptap::Span, 3> loose;
    for (int i = 0; i < rounds; ++i) {
      LOOPTAP_SPAN(run, "round");
      run.instant("once");
      loose.at(random() % 3) = random() % 2 == 0 ? run.span("loose") : looptap::Span();
    }
  };
  std::thread workers([&] {
    for (unsigned seed = 0; seed < threads; seed += 2) {
      const std::array<std::jthread, 2> pair{std::jthread(work, seed),
                                             std::jthread(work, seed + 1)};
    }
    done = true;
  });
  for (bool last = false; !last;) {
    const auto step = run.step();
    last = done;
    std::this_thread::sleep_for(100us);
  }
  workers.join();
  run.close();
  const Trace trace = sandbox.merged();
  CHECK(trace.find("once", "i").size() == threads * rounds);
  CHECK(trace.whole["droppedRecords"] == 0);
}

TEST_CASE("each callback's cost is a span") {
  const Sandbox sandbox;
  Run run(sandbox.tracing());
  run.on("batch_end", [](const looptap::Event&) { spin(1ms); }, {.name = "plots"});
  run.step().end();
  run.close();
  const Json span = sandbox.merged().one("callback/plots/event/batch_end");
  CHECK(span["dur"] > 990);
  CHECK(span["cat"] == "batch_end,plots");
}

TEST_CASE("an exception in mid-step closes its spans and leaves a valid trace") {
  const Sandbox sandbox;
  const auto train = [&] {
    Run run(sandbox.tracing());
    const auto epoch = run.epoch(10);
    const auto step = run.step();
    run.marker("never finished").start();
    LOOPTAP_SPAN(run, "doomed");
    throw std::domain_error("oops");
  };
  CHECK_THROWS_AS(train(), std::domain_error);
  const Trace trace = sandbox.merged();
  CHECK(trace.one("event/batch")["args"]["aborted"] == true);
  CHECK(contains(trace.one("event/batch"), trace.one("doomed")));
  CHECK(trace.one("never finished", "b")["args"]["clipped"] == true);
}

TEST_CASE("two runs in one process, at once and after each other, keep their records apart") {
  const Sandbox sandbox;
  for (const std::string round : {"1", "2"}) {
    Run a(sandbox.tracing("always", {"run_name=a" + round}));
    Run b(sandbox.tracing("always", {"run_name=b" + round}));
    const auto step_a = a.step();
    const auto step_b = b.step();
    LOOPTAP_SPAN(a, "of a");
    LOOPTAP_SPAN(b, "of b");
  }
  for (const std::string name : {"a1", "b1", "a2", "b2"}) {
    const Trace trace(sandbox.folder() / name / "traces/node0.json");
    CHECK(trace.find("of a").size() == (name[0] == 'a' ? 1 : 0));
    CHECK(trace.find("of b").size() == (name[0] == 'b' ? 1 : 0));
  }
}

TEST_CASE("a phase on another thread is a span without events") {
  const Sandbox sandbox;
  int events = 0;
  Run run(sandbox.tracing());
  run.on("before_forward", [&](const looptap::Event&) { ++events; });
  {
    const auto step = run.step();
    std::thread([&] { run.phase(Phase::forward).end(); }).join();
  }
  run.close();
  CHECK(events == 0);
  CHECK(sandbox.merged().one("event/forward")["tid"] != sandbox.merged().one("event/batch")["tid"]);
}

}  // namespace
}  // namespace test
