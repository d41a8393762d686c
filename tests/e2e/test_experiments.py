"""Choosing experiments, running them all, and comparing runs."""

import json
import os
import subprocess

import pytest
from harness import NEVER, ROOT, profiler

pytestmark = pytest.mark.usefixtures("simulated_time")

EXPERIMENTS = profiler("always", batches=60, sleep_ms=20) | {
    "output_dir": "runs",
    "experiments": {
        "slow": {"variables": {"sleep_ms": 30}},
        "broken": {"variables": {"special_step": 40, "special": "throw"}},
        "fast": {"variables": {"sleep_ms": 10}, "callbacks": ["speed_monitor"]},
    },
}


def test_experiments_apply_in_order_and_give_their_names(box):
    config = EXPERIMENTS | {"run_name": "of-${experiment}"}
    both = box.resolve(config, "--experiment", "fast", "--experiment", "slow")
    assert (both["run_name"], both["variables"]["sleep_ms"]) == ("of-fast+slow", 30)
    assert len(both["callbacks"]) == 1
    assert box.resolve(config, LOOPTAP_EXPERIMENT="fast,slow") == both
    assert box.resolve(config)["run_name"] == "of-default"
    assert box.resolve(config | {"experiment": "fast"})["variables"]["sleep_ms"] == 10
    assert "did you mean 'slow'" in box.errors(config, "--experiment", "fast+slwo")
    assert "--experiment" in box.errors(config, "--set", "experiment=slow")
    assert "write 'experiments'" in box.errors({"experiment": {"slow": {}}})


def test_names_that_worked_before_keep_their_meaning(box):
    odd = {"experiments": {"a+b.c": {"seed": 3}, "default": {"seed": 4}}}
    assert box.resolve(odd, "--experiment", "a+b.c")["seed"] == 3
    assert box.resolve(odd)["seed"] is None
    larger = {"experiment": "theirs", "ours": {"run_name": "${experiment}"}}
    assert box.resolve(larger, "--section", "ours")["run_name"] == "theirs"


def test_a_run_records_its_experiment_and_can_be_repeated(box):
    box.train(EXPERIMENTS, LOOPTAP_EXPERIMENT="slow")
    assert (
        json.loads(box.run("looptap", "report", "runs/r", "--json").stdout)["experiment"] == "slow"
    )
    again = box.resolve((box / "runs/r/resolved_config.yaml").read_text())
    assert (again["experiment"], again["variables"]["sleep_ms"]) == ("slow", 30)


def sweep(box, *arguments, config=EXPERIMENTS, **options):
    return box.looptap("sweep", config, *arguments, "--", "scripted_loop", **options)


def test_a_sweep_goes_on_past_a_failure_and_compares_all(box):
    result = sweep(box, "--json", status=1)
    facts = json.loads(result.stdout)
    assert [run["name"] for run in facts["runs"]] == ["slow", "broken", "fast"]
    assert [run["verdict"] for run in facts["runs"]] == ["unknown", "problems", "unknown"]
    assert "experiment broken exited with 1" in result.stderr
    assert facts["config"]["variables.sleep_ms"] == ["30", "20", "10"]
    assert facts["config"]["callbacks.speed_monitor"] == [None, None, "on"]
    (folder,) = (box / "runs").iterdir()
    assert sorted(path.name for path in folder.iterdir()) == [
        "broken",
        "comparison.html",
        "fast",
        "slow",
    ]


def test_a_sweep_keeps_the_names_that_the_config_gives(box):
    config = EXPERIMENTS | {"run_name": "try-${experiment}"}
    sweep(box, "--experiments", "default,fast+slow", config=config)
    assert sorted(path.name for path in (box / "runs").iterdir()) == [
        "try-default",
        "try-fast+slow",
    ]
    # They are there now, so both refuse to start, and the old ones must not stand in for them.
    assert (
        "step time"
        not in sweep(box, "--experiments", "default,fast+slow", config=config, status=1).stdout
    )


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--experiments", "slow,fsat"], "did you mean 'fast'"),
        (["--experiments", "slow,slow"], "each name once"),
        (["--experiments", "slow", "--fail-if-slower", "5"], "two experiments"),
        (["--fail-if-slower", "nan"], "no finite number"),
    ],
)
def test_a_sweep_refuses_bad_input_before_anything_runs(box, arguments, words):
    assert words in sweep(box, *arguments, status=2).stderr
    assert not (box / "runs").exists()


def test_an_experiment_that_records_nothing_is_said_and_passes_no_limit(box):
    config = EXPERIMENTS | {"experiments": {"on": {}, "off": {"enabled": False}}}
    assert "recorded nothing" in sweep(box, config=config).stderr
    sweep(box, "--fail-if-slower", "5", config=config, status=1)


def runs(box, **variables_by_name):
    for name, variables in variables_by_name.items():
        config = profiler("always", **({"batches": 60, "sleep_ms": 20} | variables))
        box.train(
            config, f"run_name={name}", status=1 if variables.get("special") == "throw" else 0
        )


def compare(box, *arguments, **options):
    return json.loads(box.run("looptap", "compare", *arguments, "--json", **options).stdout)


def test_gains_and_losses_are_both_reported(box):
    runs(
        box,
        base={"sleep_ms": 112},
        gain={"sleep_ms": 71},
        same={"sleep_ms": 112},
        loss={"sleep_ms": 140},
    )
    facts = compare(box, "base", "gain", "same", "loss")
    assert [(f["run"], f["kind"]) for f in facts["findings"]] == [
        ("loss", "slower_step"),
        ("gain", "faster_step"),
        ("gain", "faster_span"),
        ("loss", "slower_span"),
    ]
    change = facts["runs"][1]["step_change"]
    assert change["low"] < change["value"] == pytest.approx(71 / 112 - 1, abs=0.001)
    assert facts["runs"][3]["metrics"] == {"loss": pytest.approx(1 / 60)}
    table = box.run("looptap", "compare", "base", "gain", "-o", "page.html").stdout
    rows = {line.split("  ")[0]: line.split() for line in table.splitlines()}
    assert rows["variables.sleep_ms"][1:] == ["112", "71"]
    assert "gain: a step got 37% faster" in table
    assert (box / "page.html").exists()


@pytest.mark.parametrize(
    ("second", "limit", "kind"),
    [
        ({"sleep_ms": 22}, "5%", "slower_step"),
        ({"sleep_ms": 22}, "15", None),
        ({"sleep_ms": 10}, "0", None),
        ({"stalls": {"at15": 20, "at45": 20}}, "5", None),
        ({"stalls": {"at45": 120}}, "5", "slower_mean"),
        ({"stalls": {f"at{i}": 4 for i in range(35, 60)}}, "5", "slower_mean"),
        ({"batches": 12}, "5", "not_measured"),
        ({"special_step": 50, "special": "throw"}, "5", "not_measured"),
    ],
)
def test_the_gate_on_step_time(box, second, limit, kind):
    runs(box, a={}, b=second)
    facts = compare(box, "a", "b", "--fail-if-slower", limit, status=1 if kind else 0)
    assert facts["passes"] == (kind is None)
    assert [f["kind"] for f in facts["findings"] if f["severity"] == "error"][:1] == (
        [kind] if kind else []
    )


def set_load(box, name, **load):
    idle = {"running": 0, "waiting": 0, "all_waiting": 0, "others": 0, "cores": 4}
    lines = [json.loads(line) for line in (box / name / "steps.jsonl").read_text().splitlines()]
    text = "".join(json.dumps(line | {"load": idle | load}) + "\n" for line in lines)
    box.write(f"{name}/steps.jsonl", text)


@pytest.mark.parametrize(
    "slower", [{"sleep_ms": 30}, {"stalls": {"at15": 300, "at45": 300}}], ids=["all", "stalls"]
)
@pytest.mark.parametrize(
    ("first", "second", "passes"),
    [
        ({"running": 1}, {"running": 1}, False),
        ({"running": 1}, {"running": 0.6, "waiting": 0.4, "all_waiting": 0.4, "others": 0.4}, True),
        ({"running": 1}, {"running": 1, "all_waiting": 0.4, "others": 0.4}, True),  # its helper
        ({"running": 1}, {"running": 0.6, "waiting": 0.4, "all_waiting": 0.8}, False),  # for itself
        ({"running": 1}, {"running": 1, "others": 2}, True),
        ({"running": 1, "others": 2}, {"running": 1, "others": 2}, False),
        ({}, {"others": 2}, False),  # others cannot slow a sleep
    ],
)
def test_the_gate_allows_for_what_the_machine_explains(box, slower, first, second, passes):
    runs(box, a={}, b=slower)
    set_load(box, "a", **first)
    set_load(box, "b", **second)
    compare(box, "a", "b", "--fail-if-slower", "5", status=0 if passes else 1)


def test_a_run_records_that_another_process_has_taken_its_core(box):
    core = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    with subprocess.Popen([*core, "sh", "-c", "while :; do :; done"]) as other:
        try:
            box.run(*core, "looptap", "run", "--set", "run_name=a", "--", "loops", "simulator", 200)
        finally:
            other.kill()
    lines = (box / "runs/a/steps.jsonl").read_text().splitlines()
    load = max(map(json.loads, lines), key=lambda line: line["steps"])["load"]
    assert load["running"] < 0.7
    assert load["others"] > 0.2
    assert load["all_waiting"] >= load["waiting"] > 0.25


def test_the_gate_on_memory(box):
    runs(box, a={}, b={"special_step": 3, "special": "load"})
    facts = compare(box, "a", "b", "--fail-if-larger", "50", status=1)
    assert (facts["memory_of"], facts["findings"][0]["kind"]) == ("process", "larger_memory")
    assert (
        compare(box, "b", "a", "--fail-if-larger", "0")["findings"][-1]["kind"] == "smaller_memory"
    )
    for name, loop in (("small", "healthy_folds"), ("large", "healthy_cnn")):
        box.run("looptap", "run", "--set", f"run_name={name}", "--", "loops", loop, 30)
    assert (
        compare(box, "runs/small", "runs/large", "--fail-if-larger", "50", status=1)["memory_of"]
        == "tensors"
    )


def test_memory_outside_tensors_is_held_to_the_limit_too(box):
    for name in "abc":
        box.run("looptap", "run", "--set", f"run_name={name}", "--", "loops", "plain", 30)
    status = box / "runs/c/control/rank0.json"
    fields = json.loads(status.read_text())
    status.write_text(json.dumps(fields | {"peak_resident_bytes": 1 << 30}))
    compare(box, "runs/a", "runs/b", "--fail-if-larger", "10")
    facts = compare(box, "runs/a", "runs/c", "--fail-if-larger", "10", status=1)
    assert "the peak memory of the process rose" in facts["findings"][0]["text"]


def test_a_trace_source_that_one_run_lacks_is_one_row(box):
    box.train(profiler(), "run_name=a")
    box.train(
        profiler(), "run_name=b", "profiler.sys_prof_cpu=true", "profiler.prof_schedule=always"
    )
    assert compare(box, "a", "b")["config"] == {
        "profiler.prof_schedule.always": [None, "on"],
        "profiler.prof_schedule.cyclic": ["on", None],
        "profiler.sys_prof": [None, "on"],
        "profiler.sys_prof_cpu": ["false", "true"],
    }


def test_a_limit_needs_two_runs(box):
    runs(box, a={})
    assert (
        "two runs" in box.run("looptap", "compare", "a", "--fail-if-slower", "5", status=2).stderr
    )


def test_runs_of_one_name_are_told_apart_and_secrets_stay_out(box):
    for folder in ("main", "branch"):
        box.train(profiler(NEVER, hub_token=f"hunter2-of-{folder}"), f"output_dir={folder}")
    result = box.run("looptap", "compare", "main/r", "branch/r")
    assert result.stdout.split()[:2] == ["main/r", "branch/r"]
    assert "hunter2" not in result.stdout + (box / "branch/r/comparison.html").read_text()


def test_a_run_of_the_first_release_can_be_compared(box):
    runs(box, new={})
    old, new = compare(box, ROOT / "tests/compat/v0.1/run", "new")["runs"]
    assert (old["shares"], old["experiment"], new["experiment"]) == (None, "", "default")
    assert new["step_change"]["value"] == pytest.approx(
        new["step_seconds"]["value"] / old["step_seconds"]["value"] - 1
    )
