"""Composer's monitors. tests/interop holds their names and values against Composer itself."""

import json
import math
from collections import defaultdict

import pytest
from harness import DEMO, json_lines

pytestmark = pytest.mark.usefixtures("simulated_time")


def metrics(box, run="r"):
    by_name = defaultdict(dict)
    for line in json_lines(box / run / "metrics.jsonl"):
        by_name[line["name"]][line["step"]] = line["value"]
    return by_name


def scripted(box, callback, options, **variables):
    return box.train({"callbacks": {callback: options}, "variables": variables})


def real(box, callbacks, loop, steps, *settings, program="loops", **options):
    return box.train({"callbacks": callbacks}, *settings, program=(program, loop, steps), **options)


def test_a_callbacks_block_of_composers_loads_beside_its_profiler_block(box):
    config = {
        "model": {"name": "theirs"},
        "profiler": {"schedule": {"active": 2}},
        "callbacks": {
            "speed_monitor": {"window_size": 10},
            "activation_monitor": {"only_log_wandb": False},
            "memory_monitor": {"dist_aggregate_batch_interval": 5},
            "nan_monitor": {},
        },
    }
    alone = box.resolve(config, "--section", "callbacks")
    assert [next(iter(each)) for each in alone["callbacks"]] == [
        "speed_monitor",
        "activation_monitor",
    ]
    assert (alone["profiler"]["memory_enabled"], alone["profiler"]["prof_trace_handlers"]) == (
        True,
        [],
    )
    assert alone["debugging"]["forward_hooks"][0]["nan"]["raise_exception"] is True
    both = box.resolve(
        config, "--section", "profiler,callbacks", "--set", "callbacks.nan_monitor.enabled=off"
    )
    assert (both["profiler"]["prof_schedule"]["cyclic"]["active"], "debugging" in both) == (
        2,
        False,
    )
    assert "is ignored" in box.looptap("validate", config, "--section", "callbacks").stderr
    assert "unknown key 'keys'" in box.errors({"callbacks": {"memory_monitor": {"keys": 1}}})


def test_the_mapped_monitors_work(box):
    result = real(box, ["memory_monitor", "nan_monitor"], "faulty_rising_rate", 300, status=1)
    assert "the program caught: nan" in result.stderr
    assert json.loads((box / "r/memory.json").read_text())["devices"]["cpu"]["peak"]["bytes"] > 0


def test_speed_monitor(box):
    options = {
        "window_size": 5,
        "time_unit": "minutes",
        "flops_per_batch": 1e9,
        "gpu_flops_available": 4e10,
    }
    scripted(box, "speed_monitor", options, batches=12, sleep_ms=100)
    logged = metrics(box)
    assert list(logged["throughput/batches_per_sec"]) == list(range(5, 12))
    expected = {
        "throughput/batches_per_sec": 10,
        "throughput/samples_per_sec": 40,
        "time/train": 0.02,
    }
    expected |= {"throughput/device/tokens_per_sec": 400, "throughput/device/mfu": 0.25}
    assert {name: logged[name][11] for name in expected} == pytest.approx(expected, rel=0.001)


def test_speed_monitor_on_a_sparse_schedule_and_two_ranks(box):
    sparse = {"cyclic": {"wait": 19, "warmup": 0, "active": 1, "repeat": 0}}
    config = {"callbacks": {"speed_monitor": {"window_size": 5, "schedule": sparse}}}
    box.train(config | {"variables": {"batches": 60, "sleep_ms": 100}}, RANK=0, WORLD_SIZE=2)
    logged = metrics(box)
    assert logged["throughput/samples_per_sec"] == pytest.approx({39: 80, 59: 80}, rel=0.001)
    assert logged["throughput/batches_per_sec"][59] == pytest.approx(10, rel=0.001)
    assert "time/val" not in logged


@pytest.mark.parametrize("program", ["loops", "loops_with_steps"])
def test_lr_monitor_follows_a_rate_that_the_program_sets(box, program):
    real(box, ["lr_monitor"], "faulty_rising_rate", 20, program=program)
    assert metrics(box)["lr-SGD/group0"] == pytest.approx({i: 0.01 * 1.03**i for i in range(20)})


def test_lr_monitor_tells_optimizers_apart_and_joins_those_of_folds(box):
    real(box, ["lr_monitor"], "healthy_gan", 5)
    assert (metrics(box)["lr-Adam/group0"][4], metrics(box)["lr-Adam-1/group0"][4]) == (
        0.005,
        0.001,
    )
    real(box, ["lr_monitor"], "healthy_folds", 30, "if_exists=overwrite")
    assert [name for name in metrics(box) if name.startswith("lr-")] == ["lr-Adam/group0"]


def test_the_monitors_work_in_the_trainer_without_inference(box):
    monitors = "callbacks=[lr_monitor, optimizer_monitor, speed_monitor, runtime_estimator]"
    box.run("fashion_mnist", DEMO, "run_name=r", "variables.epochs=2", "infer=false", monitors)
    logged = metrics(box, "runs/r")
    last = max(logged["loss"])
    assert logged["lr-Adam/group0"][last] == 0.003
    assert logged["l2_norm/grad/global"][9] > 0
    assert logged["time/val"][0] == 0 < logged["time/val"][last]
    assert (
        logged["time/remaining_estimate"][last] == 0 < logged["time/remaining_estimate"][last - 1]
    )


def test_optimizer_monitor_sees_the_clipped_gradients_of_a_loop_that_then_clears_them(box):
    options = {"batch_log_interval": 3, "log_optimizer_metrics": False}
    result = real(
        box, {"optimizer_monitor": options}, "healthy_clipped_lstm", 7, program="loops_with_steps"
    )
    assert metrics(box)["l2_norm/grad/global"] == pytest.approx({2: 0.1, 5: 0.1}, rel=1e-4)
    assert not any(name.startswith("l2_norm/param") for name in metrics(box))
    assert result.stdout == box.run("loops", "healthy_clipped_lstm", 7).stdout


def test_optimizer_monitor_in_a_loop_that_updates_by_hand(box):
    real(box, ["optimizer_monitor"], "by_hand", 10)
    at_last = {name: values[9] for name, values in metrics(box).items()}
    parts = [value for name, value in at_last.items() if name.startswith("l2_norm/grad/")]
    assert math.hypot(*parts) == pytest.approx(math.sqrt(2) * at_last["l2_norm/grad/global"])
    assert len(parts) - 1 == sum(name.startswith("l2_norm/param/") for name in at_last) > 0


def test_activation_monitor(box):
    options = {"interval": 4, "ignore_module_types": ["BatchNorm", "7"]}
    result = real(box, {"activation_monitor": options}, "healthy_cnn", 9)
    logged = metrics(box)
    assert list(logged["activations/average/0_output.0"]) == [0, 4, 8]
    assert logged["activations/max/3_output.0"] == logged["activations/max/4_input.0"]
    assert not [name for name in logged if "/1_" in name or "/7_" in name]
    assert result.stdout == box.run("loops", "healthy_cnn", 9).stdout


@pytest.mark.parametrize(
    ("duration", "variables", "first"),
    [
        ("12ba", {"batches": 12}, 3),
        (3, {"epochs": 3, "batches": 4}, 3),
        ("2ep", {"epochs": 2, "batches": 6, "known_length": False}, 6),
    ],
)
def test_runtime_estimator(box, duration, variables, first):
    options = {"max_duration": duration, "skip_batches": 3, "time_unit": "minutes"}
    scripted(box, "runtime_estimator", options, **variables)
    seconds, minutes = (metrics(box)[f"time/remaining_{name}"] for name in ("seconds", "estimate"))
    assert list(seconds) == list(range(first, 12))
    assert seconds[11] == 0 < seconds[10] == pytest.approx(60 * minutes[10])


def test_runtime_estimator_says_what_it_lacks(box):
    assert "set max_duration" in scripted(box, "runtime_estimator", {}).stderr
    assert "as in 500ba or 3ep" in box.errors(
        {"callbacks": {"runtime_estimator": {"max_duration": "3h"}}}
    )


# The scripted loss of step n is 1 / (n + 1).
LOSS = {"monitor": "loss", "dataloader_label": "train"}


@pytest.mark.parametrize(
    ("callback", "options", "steps"),
    [
        ("threshold_stopper", {"threshold": 0.11}, 12),
        ("threshold_stopper", {"threshold": 0.11, "stop_on_batch": True}, 10),
        ("threshold_stopper", {"threshold": 0.11, "comp": "gt"}, 4),
        ("early_stopper", {}, 40),
        ("early_stopper", {"min_delta": 0.2}, 12),
        ("early_stopper", {"comp": "greater", "patience": "5ba"}, 7),
    ],
)
def test_a_stopper_stops_the_loop(box, callback, options, steps):
    result = scripted(box, callback, LOSS | options, epochs=10, batches=4)
    assert result.stdout == f"finished {steps} steps\n"


def test_a_stopper_follows_an_evaluations_metric(box):
    stopper = "{threshold_stopper: {monitor: accuracy, dataloader_label: eval, threshold: 0.3}}"
    result = box.run("fashion_mnist", DEMO, f"callbacks=[{stopper}]")
    assert len(result.stdout.splitlines()) == 1


def test_a_stopper_that_cannot_work_says_so(box):
    assert (
        "'eval/loss' was never logged"
        in scripted(box, "early_stopper", LOSS | {"dataloader_label": "eval"}).stderr
    )
    assert "give patience in steps" in scripted(box, "early_stopper", LOSS).stderr


def test_an_unmodified_program_is_ended_only_if_that_is_asked_for(box):
    options = LOSS | {"threshold": 0.5, "stop_on_batch": True}
    result = real(box, {"threshold_stopper": options}, "healthy_cnn", 99)
    assert "set `exit: true`" in result.stderr
    losses = [float(line.split()[2]) for line in result.stdout.splitlines()]
    steps = 1 + next(step for step, loss in enumerate(losses) if loss < 0.5)
    callbacks = {"threshold_stopper": options | {"exit": True}, "checkpoint": {}}
    ended = real(box, callbacks, "healthy_cnn", 99, "if_exists=overwrite")
    assert len(ended.stdout.splitlines()) == steps < len(losses) == 99
    assert (box / f"r/checkpoint_{steps}.pt").exists()
    assert "unfinished" not in [finding["kind"] for finding in box.findings()]
