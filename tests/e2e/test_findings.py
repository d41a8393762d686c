"""The findings on training and on speed, in real loops."""

import json
import os
import subprocess

import pytest
from harness import DEMO, NEVER, profiler, wait_for
from health_suite import FAULTS, SOUND, TRAINING_KINDS, report_on
from mishaps import running, said, under_looptap


def serious(report):
    return [
        f for f in report["findings"] if f["severity"] != "note" and f["kind"] in TRAINING_KINDS
    ]


@pytest.mark.parametrize(("seed", "name"), list(enumerate(FAULTS)))
def test_a_planted_fault_is_named_once(box, seed, name):
    report = report_on(box, f"faulty_{name}", seed)
    assert FAULTS[name].is_named_by(report["findings"]), report["findings"]
    assert report["verdict"] == "problems"
    order = [["error", "warning", "note"].index(f["severity"]) for f in report["findings"]]
    assert order == sorted(order)


@pytest.mark.parametrize(("seed", "name"), list(enumerate(SOUND)))
def test_a_sound_run_gets_no_warning(box, seed, name):
    report = report_on(box, f"healthy_{name}", seed)
    assert serious(report) == []
    assert "hotspot" in [f["kind"] for f in report["findings"]]


def test_a_loss_that_leaps_with_its_episodes_has_not_diverged(box):
    assert serious(report_on(box, "healthy_reinforce", 203)) == []


@pytest.mark.parametrize("program", ["loops_with_run", "loops_with_steps"])
@pytest.mark.parametrize("name", ["detach", "dead_channels", "unscaled_batch"])
def test_a_linked_program_gets_the_same(box, program, name):
    assert FAULTS[name].is_named_by(
        report_on(box, f"faulty_{name}", 1, program=program)["findings"]
    )


def test_the_gradients_can_be_left_alone_or_sampled_more_often(box):
    def last_sample(every):
        report_on(box, "faulty_deep_sigmoids", 1, f"callbacks.health.gradients_every={every}")
        parameters = json.loads((box / "r/health.json").read_text())["parameters"]
        return parameters[0]["last_step"] if parameters else None

    assert (last_sample(0), last_sample(1)) == (None, 299)
    assert last_sample(200) < 299


@pytest.mark.parametrize(
    ("name", "words"), [("detach", "got no gradient"), ("rising_rate", "the loss diverged")]
)
@pytest.mark.endurance
def test_a_serious_finding_is_logged_once_while_the_job_runs(box, name, words):
    command = under_looptap("loops", f"faulty_{name}", "callbacks=[health, report]", steps=10**8)
    with running(box, ["sh", "-c", 'exec "$@" > /dev/null', "sh", *command]):
        wait_for(lambda: words in said(box))
        saved = (box / "r/health.json").stat().st_mtime_ns
        wait_for(lambda: (box / "r/health.json").stat().st_mtime_ns > saved)
    assert said(box).count(words) == 1


def contention(box):
    report = json.loads(box.run("looptap", "report", "r", "--json").stdout)
    return next(f for f in report["findings"] if f["kind"] == "cpu_contention")


def test_more_threads_than_cores_are_named(box):
    report_on(box, "faulty_too_many_threads", 1)
    found = contention(box)
    assert (found["severity"], found["cores"]) == ("warning", 1)
    assert found["share"] > 0.5
    assert "it runs 4 busy threads on 1 core" in found["text"]


def test_other_processes_on_its_core_are_named(box):
    on_one_core = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    with subprocess.Popen([*on_one_core, "sh", "-c", "while :; do :; done"]) as hog:
        try:
            box.run(*on_one_core, *under_looptap("loops", "plain", steps=2000))
        finally:
            hog.kill()
    assert contention(box)["cause"] == "others"


def test_an_lstm_that_is_the_whole_model_has_its_own_name(box):
    findings = report_on(box, "healthy_clipped_lstm", 1)["findings"]
    assert "LSTM" in [f.get("type") for f in findings]


def test_the_demos_hotspots_reach_down_to_operators(box):
    box.run("fashion_mnist", DEMO, "run_name=r", "variables.epochs=1", LOOPTAP_EXPERIMENT="deep")
    spots = {f.get("type"): f for f in box.findings("runs/r") if f["kind"] == "hotspot"}
    assert spots["Conv2d"]["modules"] == ["0", "3"]
    assert spots["Conv2d"]["operator"].startswith("aten::conv")
    assert "64x" in spots["Conv2d"]["shapes"]
    assert sum(spot["share"] for spot in spots.values()) < 1


def test_a_hotspot_has_the_rate_of_its_operator(box):
    flops = ("profiler.torch_prof_with_flops=true", "profiler.torch_prof_record_shapes=true")
    box.run(*under_looptap("loops", "healthy_wide_and_frozen", *flops, steps=30))
    spot = next(f for f in box.findings() if f["kind"] == "hotspot")
    assert (spot["module"], spot["operator"]) == ("wide", "aten::addmm")
    assert spot["shapes"] == "1024, 256x1024, 1024x1024"
    calls = [
        e for e in box.merged().find("aten::addmm") if e["args"]["Input Dims"][2] == [1024, 1024]
    ]
    seconds = sum(call["dur"] for call in calls) / 1e6
    assert spot["flops_per_second"] == pytest.approx(len(calls) * 2 * 256 * 1024**2 / seconds, 0.01)


@pytest.mark.usefixtures("simulated_time")
def test_a_span_of_the_programs_is_a_hotspot_and_a_stall_is_not(box):
    box.train(profiler("always", batches=30, sleep_ms=5, stalls={"at9": 900}))
    stall, spot = box.findings()
    assert (stall["kind"], stall["span"]) == ("slow_step", "planted")
    assert (spot["kind"], spot["span"], spot["share"]) == (
        "hotspot",
        "inner",
        pytest.approx(1, 0.01),
    )


def verdict(box):
    return json.loads(box.run("looptap", "report", "r", "--json").stdout)["verdict"]


@pytest.mark.usefixtures("simulated_time")
@pytest.mark.parametrize(
    ("variables", "status", "kind", "expected"),
    [
        ({"batches": 0}, 0, "too_few_steps", "unknown"),
        ({"batches": 19}, 0, "too_few_steps", "unknown"),
        ({"batches": 40, "special_step": 30, "special": "throw"}, 1, "unfinished", "problems"),
        ({"batches": 40, "special_step": 30, "special": "exit"}, 7, "unfinished", "problems"),
    ],
)
def test_a_short_or_broken_run_never_reads_as_sound(box, variables, status, kind, expected):
    box.train(profiler(NEVER, **variables), status=status)
    assert kind in [f["kind"] for f in box.findings()]
    assert verdict(box) == expected
    assert "Nothing stands out" not in box.run("looptap", "report", "r").stdout
