"""Nothing that a handler does stops training, and what is lost is said."""

import re

import pytest
from harness import EACH_STEP, Trace, profiler


def received(result):
    return {
        k: int(v) for k, v in re.findall(r"(windows|metrics|others|dropped)=(\d+)", result.stderr)
    }


@pytest.mark.parametrize("method", ["on_window_open", "on_records", "on_window_close", "close"])
def test_a_handler_that_throws_is_reported_and_switched_off(box, method):
    result = box.train(profiler(EACH_STEP, [{"unruly": {"throw_in": method}}, "json"]))
    assert "finished 8 steps" in result.stdout
    assert re.search(f"has gaps:\n  trace handler 'unruly' failed.*fail in {method}", result.stderr)
    assert box.merged().steps() == list(range(8))


def test_one_valid_file_a_step_with_everything_on_beside_a_handler_that_throws(box):
    config = profiler(EACH_STEP, ["json", {"unruly": {"throw_in": "on_records"}}], steps=20)
    switches = "use_gzip record_shapes profile_memory with_stack with_flops"
    config["profiler"] |= {f"torch_prof_{name}": True for name in switches.split()}
    config["profiler"] |= {f"sys_prof_{name}": True for name in ("cpu", "memory", "disk", "net")}
    result = box.train(config, program=["plain_loop"])
    assert result.stdout.splitlines() == box.run("plain_loop").stdout.splitlines()[:2]
    assert result.stderr.count("switched off") == 2  # when it happens, and at the end
    for step in range(20):
        trace = Trace(box / f"r/traces/ep0-ba{step + 1}-rank0.json")
        assert trace.steps() == [step]
        assert len(trace.find("aten::addmm")) == 2
        assert trace.find("memory/virtual", "C")
        assert Trace(box / f"r/torch_traces/rank0.{step + 1}.pt.trace.json.gz").find("aten::tanh")


def test_a_handler_that_hangs_is_abandoned_and_starves_no_other(box):
    config = profiler(EACH_STEP, [{"unruly": {"wait_for_file": "never"}}, "json"], batches=50)
    result = box.train(config, "close_timeout_seconds=3")
    assert re.search("'unruly' did not finish .* abandoned.* 50 whole windows", result.stderr)
    assert box.merged().steps() == list(range(50))


def test_a_source_that_hangs_costs_the_handlers_one_wait(box):
    config = profiler(EACH_STEP) | {"callbacks": ["late_source"], "close_timeout_seconds": 4}
    assert "'late_source' did not finish" in box.train(config).stderr
    assert box.merged().steps() == list(range(8))


def test_a_handler_that_falls_behind_loses_spans_but_no_metric_or_window(box):
    stuck = {"unruly": {"wait_for_file": "trained", "queue_size": "4KiB"}}
    result = box.train(
        profiler({"always": {"save_every": 10}}, [stuck], batches=200, spans=500, touch="trained")
    )
    got = received(result)
    assert (got["windows"], got["metrics"]) == (20, 200)
    assert got["dropped"] > 150_000
    assert got["others"] + got["dropped"] == 200 * (2 * 500 + 2) - 1  # no gap before the first
    assert f"fell behind and lost {got['dropped']} records" in result.stderr


def test_blocking_loses_nothing(box):
    slow = {"unruly": {"sleep_ms": 2, "queue_size": "4KiB", "when_full": "block"}}
    result = box.train(profiler("always", [slow], batches=200, spans=500))
    assert received(result) == {"windows": 1, "metrics": 200, "others": 200_399, "dropped": 0}


def test_a_blocking_handler_that_is_stuck_is_named_and_the_loop_goes_on(box):
    stuck = {"unruly": {"wait_for_file": "trained", "queue_size": "4KiB", "when_full": "block"}}
    config = profiler("always", [stuck], batches=200, spans=500, touch="trained")
    result = box.train(config, "close_timeout_seconds=2")
    assert result.stdout == "finished 200 steps\n"
    assert "'unruly' has taken no records for 2 s" in result.stderr
    assert re.search(r"lost \d+ records and 0 whole windows while it was stuck", result.stderr)


def test_every_thread_that_blocks_gets_its_turn(box):
    slow = {"unruly": {"sleep_ms": 1, "queue_size": "4KiB", "when_full": "block"}}
    config = profiler("always", [slow], batches=1, spans=0, special_step=0, special="many_threads")
    got = received(box.train(config))
    assert (got["others"], got["dropped"]) == (50 * 10_000 + 1, 0)


@pytest.mark.parametrize("schedule", ["always", EACH_STEP])
@pytest.mark.endurance
def test_memory_levels_off_over_a_million_steps_and_drops_are_counted(box, schedule):
    stuck = {"unruly": {"wait_for_file": "trained", "queue_size": "1MiB"}}
    handlers = [stuck, {"summary": {"queue_size": "1MiB"}}]
    config = profiler(schedule, handlers, batches=10**6, memory_every=250_000, touch="trained")
    result = box.train(config)
    peaks = [int(kib) for kib in re.findall(r"peak_kib (\d+)", result.stdout)]
    assert peaks[-1] - peaks[0] < 20_000  # unbounded, the records alone would add 300 MB
    lost = int(re.search(r"'unruly' fell behind and lost (\d+) records", result.stderr)[1])
    got = received(result)
    assert lost + got["others"] + got["metrics"] == 5 * 10**6 - 1


def test_memory_levels_off_when_every_span_has_a_new_name(box):
    config = profiler("always", batches=1, spans=0, special_step=0, special="many_names")
    box.train(config)
    assert len(box.merged().find("(too many distinct names)")) > 5000


def test_drops_are_counted_in_the_trace(box):
    tight = {"json": {"queue_size": "4KiB"}}
    box.train(profiler("always", [tight], batches=1, spans=100_000))
    trace = box.merged()
    assert len(trace.of_phase("X")) + trace.whole["droppedRecords"] == 200_001


@pytest.mark.parametrize(("special", "status"), [("throw", 1), ("exit", 7)])
def test_leaving_in_mid_step_saves_the_window(box, special, status):
    box.train(profiler(special_step=2, special=special), status=status)
    assert box.windows() == {"ep0-ba3-rank0.json": [0, 1, 2]}
    assert box.merged().find("event/batch")[-1]["args"]["aborted"]


def test_exit_while_operators_are_recorded_is_no_crash(box):
    child = ["torch_tests", "--no-skip", "-tc=child: exit*"]
    box.train(
        profiler("always"), "profiler.torch_prof_profile_memory=true", program=child, status=7
    )
    assert box.merged().find("aten::ones")


def test_a_forked_childs_run_is_inert(box):
    result = box.train(profiler(special_step=2, special="fork", spans=3000), timeout=300)
    assert result.stdout.count("finished 8 steps") == 2
    assert box.files() == ["ep0-ba5-rank0.json", "node0.json"]
    assert box.merged().steps() == [0, 1, 2, 3, 4]


def test_a_write_that_fails_publishes_nothing_partial(box):
    limited = ["bash", "-c", "trap '' XFSZ; ulimit -f 64; exec scripted_loop"]
    result = box.train(profiler(EACH_STEP, batches=100, spans=10), program=limited)
    assert "finished 100 steps" in result.stdout
    assert "File too large" in result.stderr
    assert len(box.files()) > 2
    assert all(Trace(box / "r/traces" / name).steps() for name in box.files())
