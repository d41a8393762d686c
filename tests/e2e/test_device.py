"""Training on the stand-in accelerator, whose counters say what really happened."""

import json
import math

import pytest
from harness import ROOT, as_rank, json_lines, profiler

PROFILE = profiler({"cyclic": {"skip_first": 3, "warmup": 1, "active": 8}}, ["json", "summary"])
PROGRAMS = ["device_train", "linked_device_train"]
# So slow a device that the host's time hardly matters, however busy the machine is.
SLOW = ["gflops=0.02", "steps=13"]


def nan(**options):
    return {"debugging": {"forward_hooks": [{"nan": options}]}}


def train(box, config, *options, program="device_train", device="standin:0", **more):
    result = box.train(config, "if_exists=resume", program=[program, device, *options], **more)
    return json.loads(result.stdout or "{}") | {"errors": result.stderr}


def alone(box, *options):
    return json.loads(box.run("device_train", "standin:0", *options).stdout)


def report(box):
    facts = json.loads(box.run("looptap", "report", "r", "--json").stdout)
    return facts | {"findings": {finding["kind"]: finding for finding in facts["findings"]}}


def line_of(text):
    lines = (ROOT / "tests/gpu/train.cpp").read_text().splitlines()
    return f"train.cpp:{next(i for i, line in enumerate(lines, 1) if text in line)}"


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize("wait", [0, 1])
def test_a_busy_device_and_its_heaviest_layer_are_named(box, program, wait):
    run = train(box, PROFILE, *SLOW, f"wait={wait}", "plain_backward=1", program=program)
    facts = report(box)
    assert facts["findings"]["device_bound"]["module"] == "2"
    assert "data_wait" not in facts["findings"]
    assert facts["device"]["steps"] == 8
    assert "device   share  module" in run["errors"]

    product_ms = 2 * 64 * 96 * 96 / 0.02e6
    trace = box.merged()
    for name, products in [("forward", 1), ("backward", 2)]:
        # The least, since a host that is held up leaves the device idle in the middle of a module.
        times = [span["dur"] / 1000 for span in trace.find(f"device/{name}/2 (Linear)")]
        assert (len(times), min(times)) == (9, pytest.approx(products * product_ms, rel=0.05))
    assert facts["device"]["modules"]["2"] >= 8 * 3 * product_ms / 1000 * 0.95
    assert min(span["dur"] for span in trace.find("device/event/backward")) > 2000 * product_ms


def test_a_device_that_waits_for_data_is_idle(box):
    train(box, PROFILE, "steps=13", "data_ms=100")
    findings = report(box)["findings"]
    assert findings["device_idle"]["waits_for"] == "data"
    assert findings["device_idle"]["lines"] == [line_of("waits by item")]
    assert findings["device_idle"]["busy"] < 0.3
    assert "data_wait" in findings


def test_a_quick_device_waits_for_its_launches(box):
    train(box, PROFILE, "steps=200", "gflops=1000", "op_us=0.1")
    assert report(box)["findings"]["device_idle"]["waits_for"] in ("launches", "other")


@pytest.mark.parametrize(("wait", "how"), [(1, "item"), (2, "cpu"), (3, "synchronize")])
def test_a_wait_is_named_by_its_line(box, wait, how):
    train(box, PROFILE, *SLOW, f"wait={wait}")
    assert len(box.merged().find("device_wait " + line_of(f"waits by {how}"))) >= 8
    assert report(box)["shares"]["device_wait"] > 0.5


@pytest.mark.parametrize("program", PROGRAMS)
def test_timing_adds_no_wait_reuses_its_events_and_logs_each_loss(box, program):
    options = ["steps=60", "gflops=1"]
    run = train(box, profiler("always"), *options, program=program)
    without = alone(box, *options)
    assert (run["syncs"], run["losses"]) == (without["syncs"], without["losses"])
    assert run["ops"] == without["ops"] + 1  # the copy of the loss
    assert run["events_made"] < 4 * run["events"]
    logged = [(line["step"], line["value"]) for line in json_lines(box / "r/metrics.jsonl")]
    assert logged == list(enumerate(map(float, run["losses"])))


def test_a_loop_that_never_waits_is_not_made_to(box):
    assert train(box, profiler("always"), "steps=10", "wait=0")["syncs"] == 0
    assert len(json_lines(box / "r/metrics.jsonl")) == 10


def test_device_time_can_be_switched_off(box):
    config = profiler("always")
    config["profiler"]["device_time"] = False
    assert train(box, config, "steps=5")["events"] == 1  # the copy of the loss
    assert "device" not in report(box)


def test_a_collective_takes_its_time_on_the_device(box):
    for rank, size in enumerate([160, 1]):
        options = [*SLOW, f"collective={size}"]
        train(box, PROFILE, *options, program="linked_device_train", **as_rank(rank, 2))
    straggler = report(box)["findings"]["straggler"]
    assert (straggler["rank"], straggler["seconds"]) == (1, pytest.approx(0.41, rel=0.2))


@pytest.mark.parametrize("program", PROGRAMS)
def test_the_nan_guard_at_most_doubles_the_kernels_and_waits_once(box, program):
    options = ["steps=12", "warmup=2", "gflops=10"]
    run, without = train(box, nan(), *options, program=program), alone(box, *options)
    assert run["ops"] <= 2 * without["ops"]
    assert run["syncs"] == without["syncs"] + 1
    assert run["losses"] == without["losses"]


@pytest.mark.parametrize("fault", ["nan_input", "nan_backward", "nan_update"])
def test_a_nan_is_blamed_as_on_the_cpu(box, fault):
    def blame(device):
        train(box, nan(), "steps=12", "gflops=10", f"{fault}=9", device=device)
        first = json_lines(box / "r/nan.jsonl")[0]
        (box / "r/nan.jsonl").unlink()
        return first["step"], first["phase"], first["operator"], first["nan"] > 0

    on_device = blame("standin:0")
    assert on_device == blame("cpu")
    assert on_device[2].startswith("aten::")


def test_without_tracing_on_the_device_the_loss_is_checked_for_one_kernel(box):
    options = ["steps=34", "warmup=2", "gflops=10"]
    run, without = train(box, nan(trace_on_device=False), *options), alone(box, *options)
    assert run["ops"] < without["ops"] + 3  # with the copy of the loss that is logged
    assert run["syncs"] < without["syncs"] + 0.1
    train(box, nan(trace_on_device=False), *options, "nan_input=9")
    [fault] = json_lines(box / "r/nan.jsonl")
    assert fault["message"].startswith("step 9, loss: NaN in the loss. To name the operator")


@pytest.mark.parametrize("steps", [10, 15])
def test_no_checkpoint_is_saved_or_removed_before_its_checks_are_back(box, steps):
    config = nan(raise_exception=True) | {"callbacks": [{"checkpoint": {"every": 5}}]}
    options = [f"steps={steps}", "gflops=10"]
    failed = train(box, config, *options, "nan_update=9", program=PROGRAMS[1], status=1)
    assert "step 9" in failed["errors"]
    assert [path.name for path in (box / "r").glob("*.pt")] == ["checkpoint_5.pt"]
    resumed = train(box, config, *options, program=PROGRAMS[1])
    assert (resumed["first"], resumed["losses"]) == (5, alone(box, *options)["losses"][5:])


def test_a_step_that_fails_on_autograds_thread_is_saved(box):
    options = ["steps=12", "gflops=10", "plain_backward=1", "nan_backward=9"]
    train(box, nan(save_replay=True), *options, program=PROGRAMS[1])
    assert (box / "r/replay_9.pt").exists()


@pytest.mark.parametrize("program", PROGRAMS)
def test_nothing_is_recorded_or_read_while_a_graph_is_captured(box, program):
    config = profiler("always") | nan()
    run = train(box, config, "steps=8", "wait=0", "capture=4", program=program)
    assert run["capture_violations"] == 0
    assert run["events"] > 10


def test_the_trainer_moves_adagrads_state_and_does_not_wait_at_each_step(box):
    run = train(box, profiler("always"), "trainer=1", "steps=20", program=PROGRAMS[1])
    assert round(run["syncs"] * 20) <= 2  # in its first step, and as the epoch ends
    losses = json_lines(box / "r/metrics.jsonl")
    assert [line["step"] for line in losses] == list(range(20))
    assert all(math.isfinite(line["value"]) for line in losses)


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_mistake_is_named_on_a_device_without_a_wait(box, program):
    options = ("wait=0", "zero_grad=0", "capture=17")
    run = train(box, {"callbacks": ["anatomy"]}, *options, program=program)
    assert (run["syncs"], run["capture_violations"]) == (0, 0)
    assert report(box)["findings"]["stale_gradients"]["line"] == line_of("optimizer.step()")
