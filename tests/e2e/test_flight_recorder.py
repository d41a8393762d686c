"""The flight recorder, and replaying a step that made a NaN."""

import re
import shutil

import pytest
from harness import NEVER, ROOT, UNTIL_STOPPED, Trace, profiler

pytestmark = pytest.mark.usefixtures("simulated_time")
CALM = {"min_excess_ms": 250}


def fly(box, options=CALM, stalls=None, status=0, **variables):
    variables["stalls"] = {f"at{step}": ms for step, ms in (stalls or {}).items()}
    return box.train(profiler(NEVER, [{"flight_recorder": options}], **variables), status=status)


def recorded(box):
    return sorted(int(re.match(r"step(\d+)", name)[1]) for name in box.files("r/flight"))


def test_one_stall_in_20000_steps_is_written_and_is_the_reports_first_finding(box):
    result = fly(box, {}, {8312: 900}, batches=20_000)
    assert re.search(r"step 8312 took 900.* ms, against a median of", result.stderr)
    trace = Trace(box / "r/flight/step8312-slow_step-rank0.json")
    assert trace.steps() == list(range(8263, 8314))
    assert trace.find("planted")[0]["dur"] >= 900_000
    assert trace.whole["flightRecorder"]["reason"] == "slow_step"
    first = box.findings()[0]
    assert (first["kind"], first["step"], first["span"]) == ("slow_step", 8312, "planted")
    assert re.match(r"step 8,312 took [\d,]+ times the median .* in `planted`", first["text"])


def test_nothing_is_written_while_nothing_happens(box):
    fly(box, batches=500)
    assert recorded(box) == []


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [20, 40]),
        ({"cool_down_seconds": 0}, [20, 30, 40]),
        ({"cool_down_seconds": 0.2}, [20, 30, 40]),
        ({"cool_down_seconds": 0.4}, [20, 40]),
        ({"cool_down_seconds": 0, "max_files": 1}, [40]),
        ({"min_excess_ms": 800}, [40]),
        ({"slow_factor": 800}, [40]),
    ],
)
def test_the_limits_choose_among_stalls(box, options, expected):
    fly(box, CALM | options, {20: 300, 30: 300, 40: 1300}, batches=50, sleep_ms=1)
    assert recorded(box) == expected


@pytest.mark.parametrize(
    ("options", "fewest", "most"), [({"steps": 5}, 6, 6), ({"max_memory": "128KiB"}, 2, 20)]
)
def test_steps_and_memory_bound_what_is_kept(box, options, fewest, most):
    fly(box, CALM | options | {"folder": "box"}, {80: 300}, batches=100, spans=50)
    steps = Trace(box / "box/step80-slow_step-rank0.json").steps()
    assert 80 in steps
    assert fewest <= len(steps) <= most


@pytest.mark.parametrize(("special", "status"), [("throw", 1), ("exit", 7)])
def test_it_fires_on_an_exception(box, special, status):
    assert "step 5 was left by" in fly(box, special_step=5, special=special, status=status).stderr
    assert Trace(box / "r/flight/step5-exception-rank0.json").steps() == list(range(6))


def test_it_fires_on_request(box):
    del box.env["SIMULATED_TIME"]
    with box.start(profiler(NEVER, [{"flight_recorder": CALM}], **UNTIL_STOPPED)) as job:
        box.status()
        traces = [Trace(box / box.ctl("flight").stdout.strip()) for _ in range(2)]
        box.stop(job)
    reasons = [trace.whole["flightRecorder"] for trace in traces]
    assert [reason["reason"] for reason in reasons] == ["request", "request"]
    assert traces[0].steps()[-1] <= reasons[1]["step"] in traces[1].steps()


def test_a_request_is_answered_while_the_loop_is_stuck_in_a_step(box):
    config = profiler(NEVER, ["flight_recorder"], special_step=3, special="wait")
    with box.start(config) as job:
        assert job.stdout.readline() == "waiting\n"
        assert Trace(box / box.ctl("flight").stdout.strip()).steps()[:3] == [0, 1, 2]
        job.communicate("\n")


def test_a_request_to_a_recorder_that_has_failed_is_refused(box):
    recorder = {"flight_recorder": {"folder": "gone"}}
    with box.start(profiler(NEVER, [recorder], special_step=3, special="wait")) as job:
        assert job.stdout.readline() == "waiting\n"
        shutil.rmtree(box / "gone", ignore_errors=True)
        box.write("gone", "a file, where the folder should be")
        for _ in range(2):
            assert "flight_recorder" in box.ctl("flight", status=1).stderr
        job.communicate("\n")


@pytest.mark.unsanitized
def test_a_nan_is_recorded_reported_and_replayed_in_the_same_module(box):
    config = ROOT / "examples/nan_replay/config.yaml"
    failure = box.run("nan_replay", config, status=1).stderr
    message, step, file = re.search(r"(step (\d+).*) To replay it, restore (.*)", failure).groups()
    assert int(step) > 0
    assert "aten::log in ShiftedLog::forward(), in 2 (ShiftedLog), made" in message
    assert Trace(box / f"runs/nan/flight/step{step}-nan-rank0.json").steps()[-1] == int(step)
    first = box.findings("runs/nan")[0]
    assert (first["kind"], first["step"], first["module"]) == ("nan", int(step), "2 (ShiftedLog)")
    assert message in box.run("nan_replay", config, file, status=1).stderr
