"""Each rule on training, at its edges, on run folders that the tests write."""

import json
import math
import random

import pytest
from health_suite import TRAINING_KINDS


def falling(steps=400, floor=0.001, seed=0):
    noise = random.Random(seed)
    return [(floor + 2.3 * math.exp(-i / 15)) * noise.uniform(0.8, 1.2) for i in range(steps)]


def changed(values, **at):
    """As in changed(values, at200=[5, 6])."""
    values = list(values)
    for key, new in at.items():
        values[int(key[2:]) : int(key[2:]) + len(new)] = new
    return values


def parameter(name, size=0.1, **fields):
    sampled = {"recent_sizes": [size] * 8, "first_size": size, "peak_size": size, "peak_step": 0}
    return {
        "name": name,
        "optimizer": "optimizer0",
        "dimensions": 1 if name.endswith("bias") else 2,
        "units": 100,
        "first_step": 0,
        "updates": 400,
        "updates_with_gradient": 400,
        "size": 0.5,
        "last_step": 380,
        "last_nonzero_step": 380 if size else -1,
        "dead_units": 0,
        "dead_by_step": 0,
        **sampled,
        **fields,
    }


IDLE = dict.fromkeys(
    (
        "seconds",
        "loop_waiting_seconds",
        "busy_threads",
        "cores",
        "quota_cores",
        "throttled_seconds",
    ),
    0,
)


def findings_of(
    box, losses=None, parameters=(), cpu=(), shares=None, name="loss", steps=None, flags=()
):
    losses = losses or falling()
    text = [value if math.isfinite(value) else "NaN" for value in losses]
    lines = [
        {"step": step, "time": 1, "name": name, "value": value}
        for step, value in zip(steps or range(len(text)), text, strict=True)
    ]
    box.write("r/metrics.jsonl", "\n".join(map(json.dumps, lines)))
    times = {"seconds": 4, "between_seconds": 0, "slowest_step": 0, "slowest_seconds": 0.01}
    line = times | {"first_step": 0, "steps": 400, "shares": shares or {"forward": 4}}
    box.write("r/steps.jsonl", json.dumps(line))
    health = {"version": 1, "started": 1, "parameters": parameters, "cpu": IDLE | dict(cpu)}
    box.write("r/health.json", json.dumps(health))
    report = json.loads(box.run("looptap", "report", "r", "--json", *flags).stdout)
    return [f for f in report["findings"] if f["kind"] in {*TRAINING_KINDS, "cpu_contention"}]


def brief(findings):
    return [(f["severity"], f["kind"], f.get("step")) for f in findings]


LOSSES = {
    "falling": (falling(), []),
    "2,000 times": (changed(falling(), at200=[2]), [("warning", "loss_spike", 200)]),
    "building up": (
        changed(falling(), at200=[0.01, 0.1, 9, 90, 3]),
        [("warning", "loss_spike", 202)],
    ),
    "at once": (changed(falling(), at1=[30, 5000, 900]), [("warning", "loss_spike", 2)]),
    "a tripling": (changed(falling(floor=2), at200=[7, 6, 5]), [("note", "loss_spike", 200)]),
    "a wobble near zero": (changed(falling(floor=1e-9), at350=[1e-3]), []),
    "hard examples": (changed(falling(), at150=[3], at250=[2], at350=[4]), []),
    "a long tail": (changed(falling(), at180=[0.05], at200=[3]), [("note", "loss_spike", 200)]),
    "a second fold": (falling(200) + falling(200), [("note", "loss_spike", 200)]),
    "back at chance": (falling(200) + [2.3] * 200, [("error", "diverged", 200)]),
    "climbing slowly": ([10 * (1 + i) for i in range(400)], []),
    "about zero": ([1e-9, *(0.3 * math.sin(i * i) for i in range(399))], []),
    "doubling": (falling(360) + [2.0**i for i in range(40)], [("error", "diverged", 360)]),
    "one skipped step": (changed(falling(), at200=[math.inf], at399=[math.nan]), []),
    "lost": (falling(300) + [math.nan] * 100, [("error", "diverged", 300)]),
    "never finite": ([math.nan] * 400, [("error", "diverged", 0)]),
}


@pytest.mark.parametrize("case", LOSSES)
def test_losses(box, case):
    losses, expected = LOSSES[case]
    assert brief(findings_of(box, losses)) == expected


def test_a_spike_gives_its_evidence_and_its_repeats(box):
    (spike,) = findings_of(box, changed([0.02] * 400, at100=[40], at200=[50], at300=[45]))
    assert spike["text"] == (
        "the loss jumped 2,000 times at step 100, from 0.02 to 40, and was back at step 101; "
        "it rose again at step 200, and once more"
    )
    assert spike["steps"] == [100, 200, 300]


@pytest.mark.parametrize(
    ("name", "is_judged"),
    [("Train/Loss", True), ("g_loss", True), ("val_loss", False), ("loss_scale", False)],
)
def test_only_training_losses_are_judged(box, name, is_judged):
    assert bool(findings_of(box, changed(falling(), at200=[500]), name=name)) == is_judged


def test_a_loop_with_rollouts_may_jump(box):
    losses = falling(200) + [30] * 200
    assert brief(findings_of(box, losses)) == [("error", "diverged", 200)]
    assert findings_of(box, losses, shares={"forward": 2, "inference": 2}) == []


def test_steps_that_a_resumed_run_made_again_are_forgotten(box):
    losses = falling(300) + [1e9] * 50 + falling()[250:]
    assert findings_of(box, losses, steps=[*range(350), *range(250, 400)]) == []


def test_one_cause_gives_one_finding(box):
    blown = [parameter("a.weight", peak_size=1e9, peak_step=365, dead_units=99)]
    box.write("r/nan.jsonl", json.dumps({"step": 399, "time": 1, "message": "a NaN in `a`"}))
    (found,) = findings_of(box, falling(360) + [9.0**i for i in range(39)] + [math.nan], blown)
    assert (found["kind"], found["module"]) == ("diverged", "a")
    assert found["also"] == ["gradient_size", "dead_units", "nan"]
    box.write("r/nan.jsonl", json.dumps({"step": 300, "time": 1, "message": "a NaN in `a`"}))
    assert brief(findings_of(box, falling(300) + [math.nan] * 100)) == [("error", "nan", 300)]


UNREACHED = {"updates_with_gradient": 0, "recent_sizes": []}
GRADIENTS = {
    "never reached": ([parameter("a.weight", 0, **UNREACHED)], ("warning", "no_gradient")),
    "reached once": ([parameter("a.weight", updates_with_gradient=1, recent_sizes=[1])], None),
    "in no optimizer": ([parameter("a.weight", 0, **UNREACHED, optimizer="")], None),
    "too early to say": ([parameter("a.weight", 0, **UNREACHED, updates=9)], None),
    "a bias before a norm": ([parameter("a.bias", 0)], None),
    "faint": ([parameter("a.weight", 1e-9)], ("warning", "gradient_size")),
    "of another optimizer": ([parameter("a.weight", 1e-9, optimizer="optimizer1")], None),
    "large all along": ([parameter("a.weight", 1e5)], None),
    "grown": ([parameter("a.weight", peak_size=1e5)], ("warning", "gradient_size")),
    "some dead": ([parameter("a.weight", dead_units=49)], None),
    "half dead": ([parameter("a.weight", dead_units=50)], ("note", "dead_units")),
    "mostly dead": ([parameter("a.weight", dead_units=90)], ("warning", "dead_units")),
}


@pytest.mark.parametrize("case", GRADIENTS)
def test_gradients(box, case):
    parameters, expected = GRADIENTS[case]
    found = findings_of(box, parameters=[*parameters, parameter("b.weight"), parameter("b.bias")])
    assert [(f["severity"], f["kind"], f["module"]) for f in found] == (
        [(*expected, "a")] if expected else []
    )


@pytest.mark.parametrize(
    ("cpu", "cause"),
    [
        ({"loop_waiting_seconds": 1.9}, None),
        ({"loop_waiting_seconds": 5}, "others"),
        ({"loop_waiting_seconds": 5, "busy_threads": 64}, "threads"),
        ({"busy_threads": 8, "quota_cores": 2, "throttled_seconds": 60}, "quota"),
        ({"loop_waiting_seconds": 0.5, "seconds": 0.9}, None),
    ],
)
def test_cores(box, cpu, cause):
    found = findings_of(box, cpu={"seconds": 10, "busy_threads": 1, "cores": 8} | cpu)
    assert [f["cause"] for f in found] == ([cause] if cause else [])


def test_an_ignored_cause_hides_none_of_its_effects(box):
    blown = [parameter("a.weight", peak_size=1e9, peak_step=365)]
    losses = falling(360) + [2.0**i for i in range(40)]
    found = findings_of(box, losses, blown, flags=["--ignore", "diverged,loss_spike"])
    assert brief(found) == [("warning", "gradient_size", 365)]


@pytest.mark.parametrize(
    ("option", "evidence"),
    [
        (
            "no_gradient.updates=5",
            {"parameters": [parameter("a.weight", 0, **UNREACHED, updates=9)]},
        ),
        ("dead_units.share=0.5", {"parameters": [parameter("a.weight", dead_units=50)]}),
        ("cpu_contention.share=0.1", {"cpu": {"seconds": 10, "loop_waiting_seconds": 1.5}}),
    ],
)
def test_an_option_lowers_the_bar(box, option, evidence):
    def warnings(*flags):
        return [
            f["kind"] for f in findings_of(box, **evidence, flags=flags) if f["severity"] != "note"
        ]

    assert warnings() == []
    assert warnings("--set", f"checks.rules.{option}") == [option.split(".")[0]]
