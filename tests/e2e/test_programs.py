"""The report is true of programs that only run a model, use threads, or train many models."""

import json
import re
import sys

import pytest
from figures import check_figures
from harness import PEAK_MEMORY, ROOT, free_port, json_lines
from mishaps import under_looptap
from scripts import SCRIPTS, line_of, logged_losses, observed, printed_losses, python

pytestmark = pytest.mark.unsanitized

SOURCE = (ROOT / "tests/loops/programs.cpp").read_text().splitlines()
OF_TIMING = {"cpu_contention", "slow_step", "slowdown", "data_wait"}  # on a busy machine


def marked(comment):
    (number,) = (i for i, line in enumerate(SOURCE, 1) if line.endswith(f"// {comment}"))
    return f"programs.cpp:{number}"


class Report:
    def __init__(self, box, errors, run="r"):
        self.errors = errors
        self.facts = check_figures(box, errors, run)
        self.text = box.run("looptap", "report", run).stdout

    def all(self, kind):
        return [each for each in self.facts["findings"] if each["kind"] == kind]

    def one(self, kind):
        (finding,) = self.all(kind)
        return finding

    def warnings(self):
        return {f["kind"] for f in self.facts["findings"] if f["severity"] != "note"} - OF_TIMING


def run(box, name, *settings, steps=300, **env):
    command = under_looptap(
        "loops", f"program_{name}", "if_exists=overwrite", *settings, steps=steps
    )
    return Report(box, box.run(*command, **env).stderr)


def planted(report):
    return re.search(r"planted: (\S+)", report.errors)[1]


# ---- Programs that only run a model ----


def test_calls_have_percentiles_a_warmup_and_a_time_by_module(box):
    report = run(box, "serve")
    calls = report.facts["calls"]
    assert (report.facts["steps"], report.warnings()) == (300, set())
    assert calls["p99_seconds"] > 4 * calls["median_seconds"]  # one call in 50 is 64 times as large
    assert calls["warmup_seconds"][0] > calls["median_seconds"]
    assert set(calls["modules"]) >= {"0 (Linear)", "1 (Tanh)", "2 (Linear)", "3 (Linear)"}
    assert "The median of 300 calls" in report.text
    assert "300 calls of a model." in report.errors
    assert "No loss" not in report.text


def test_a_schedule_counts_calls(box):
    run(box, "serve", "profiler.prof_schedule={cyclic: {skip_first: 20, warmup: 0, active: 3}}")
    assert box.merged().steps() == [20, 21, 22]
    assert len(box.merged().find("forward/0 (Linear)")) == 3


def test_a_nan_in_one_call_has_its_line(box):
    report = run(box, "serve_nan")
    assert (report.one("nan")["step"], report.one("nan")["line"]) == (100, planted(report))
    assert "steps had a NaN" not in report.errors


def test_a_leak_between_calls_has_its_line(box):
    report = run(box, "serve_leaking")
    assert planted(report) in report.one("memory_growth")["text"]


def test_the_wait_for_a_request_is_no_part_of_a_call(box):
    report = run(box, "serve_when_asked", steps=100)
    assert report.facts["calls"]["median_seconds"] < report.facts["step_seconds"] / 10
    assert report.one("data_wait")["severity"] == "note"
    assert not [each for each in report.all("slow_step") if each["step"] in (8, 30)]


def test_calls_that_build_graphs_are_named_until_they_do_not(box):
    assert run(box, "serve_with_graph").warnings() == {"unused_graph"}
    assert run(box, "serve_with_graph", FIXED=1).warnings() == set()


def test_calls_before_the_training_are_no_steps(box):
    report = run(box, "evaluate_then_train", steps=30)
    assert (report.facts["steps"], "calls" in report.facts, report.warnings()) == (30, False, set())
    assert int(re.search(r"Tensors peak at .*, in step (\d+)", report.text)[1]) < 30
    assert box.merged().steps()[-1] == 13


def test_passes_after_the_last_update_make_no_slow_step(box):
    report = run(box, "final_pass", "profiler.prof_schedule=always", steps=100)
    assert not [each for each in report.all("slow_step") if each["step"] >= 99]


def test_torchscript_has_its_own_names(box):
    report = run(box, "script")
    assert report.one("no_gradient")["text"].startswith("`unused` got no gradient")
    assert "1 model" in report.errors
    assert box.merged().find("forward/body (Body)")
    assert set(run(box, "serve_script").facts["calls"]["modules"]) == {"Scripted", "body (Body)"}


# ---- Where the time goes ----


def test_a_batch_that_is_copied_row_by_row_has_its_function_line_and_count(box):
    text = run(box, "row_copies").text
    assert re.search(rf"`loops::gather_by_rows` \({marked('copies rows')}\) calls 1,536 tiny", text)
    assert "other threads" not in text
    assert "tiny" not in run(box, "row_copies", FIXED=1).text


def test_a_pass_for_each_example_is_named(box):
    report = run(box, "one_pass_for_each_example", steps=70)
    assert report.one("tiny_operators")["line"] == marked("runs each")


@pytest.mark.parametrize(
    ("name", "function", "is_on_other_thread"),
    [
        ("slow_disk", "loops::read_from_disk", False),
        ("reading_thread", "loops::read_from_disk", True),
        ("actor_thread", "loops::simulate", True),
        ("row_copies_ahead", "loops::gather_by_rows", True),
    ],
)
def test_a_wait_names_the_function_that_makes_the_data(box, name, function, is_on_other_thread):
    finding = run(box, name).one("data_wait")
    assert (finding["function"], finding["is_on_other_thread"]) == (function, is_on_other_thread)
    assert ("Prepare batches ahead" in finding["advice"]) != is_on_other_thread


def test_the_heaviest_operator_is_named_and_the_flame_graph_has_all_passes(box):
    report = run(box, "pooling", steps=150)
    assert "the heaviest operator is aten::" in report.text
    assert "`1 (MaxPool2d)` takes" in report.text
    stacks = json.loads((box / "r/samples.json").read_text())["stacks"]
    assert {each["share"] for each in stacks if each["frames"]} >= {"forward", "backward"}


def test_a_rollout_with_graphs_is_one_finding_and_no_slow_step(box):
    report = run(box, "rollout_with_graph", steps=24)
    assert report.warnings() == {"unused_graph"}
    assert not [each for each in report.all("slow_step") if each["step"] % 4 == 0]


def test_a_large_gradient_in_each_step_leaves_few_holes_in_the_heap(box):
    def peak(*command):
        return int(box.run(sys.executable, PEAK_MEMORY, *command).stdout.split()[-1])

    command = under_looptap("loops", "program_embedding", "watch_budget=1", steps=300)
    assert peak(*command) < 2.5 * peak("loops", "program_embedding", "300")
    assert box.run("looptap", "report", "r", "--select", "memory_growth", "--fail-on", "warning")


# ---- Many models ----


def test_a_failed_trial_is_kept_apart_from_the_others(box):
    report = run(box, "search")
    assert [each["first_step"] for each in report.facts["models"]] == [0, 75, 150, 225]
    assert report.warnings() == {"diverged"}
    assert report.one("diverged")["text"].startswith("in model 2 of 4, the loss diverged")
    first = json_lines(box / "r/nan.jsonl")[0]["step"]
    assert f"{150 - first} steps had a NaN" in report.errors


# ---- Python ----


def run_scripts(box, **steps):
    names = (f"{name}:{count}" for name, count in steps.items())
    box.run(*observed(python("apart.py", "programs", *names)))
    errors = {name: (box / name / "errors.txt").read_text() for name in steps}
    return [Report(box, errors[name], f"{name}/r") for name in steps]


def test_a_script_that_only_runs_a_model(box):
    report = Report(box, box.run(*observed(python("programs.py", "serve"))).stderr)
    assert (report.facts["steps"], "body (Linear)" in report.facts["calls"]["modules"]) == (
        300,
        True,
    )
    assert (report.one("nan")["step"], report.one("nan")["line"]) == (
        100,
        line_of("serve", "programs.py"),
    )


def test_calls_that_go_past_the_models_own_count_too(box):
    assert "are 300 calls" in box.run(*observed(python("programs.py", "generate"))).stderr


def test_the_models_of_a_script_are_kept_apart(box):
    many, same, failed, finder, folds = run_scripts(
        box,
        many_models=1200,
        same_fault_in_each_model=300,
        failed_trial=300,
        rate_finder=300,
        folds=600,
    )
    assert "60 models" in many.errors
    assert many.one("no_gradient")["text"].startswith("in model 60 of 60, `body` got no gradient")
    assert "; 4 later models have this finding too" in same.all("no_gradient")[-1]["text"]
    assert "25 steps had a NaN" in failed.errors
    assert "2 steps had a NaN" in finder.errors
    for report in (failed, finder):
        assert report.one("diverged")["model"] == 0
        assert not re.search("sound gradients|jumped|batch", report.errors.split("- note")[0])
    assert (len(folds.facts["models"]), folds.all("loss_spike"), folds.warnings()) == (3, [], set())


def test_the_time_of_a_script_is_given_to_what_takes_it(box):
    early, loader, pause, rollout = run_scripts(
        box, early_steps_differ=60, loader_thread=200, pause=300, rollout_in_eval_mode=300
    )
    assert early.facts["step_seconds"] > 0.02
    assert loader.one("data_wait")["line"] == line_of("loader_thread", "programs.py")
    assert pause.facts["step_seconds"] * pause.facts["shares"]["data"] < 1.5 / 300
    assert not [each for each in pause.all("slow_step") if each["step"] == 150]
    assert rollout.facts["shares"]["inference"] > 4 * rollout.facts["shares"]["eval"]


def test_a_script_is_told_only_what_was_seen(box):
    actor, dropout, late, scripted = run_scripts(
        box, delayed_actor=200, unused_dropout=60, late_module=60, scripted=60
    )
    assert "saw 100 steps" in actor.errors
    assert "2 of optimizer0, 2 of optimizer1, 2 of optimizer2" in actor.errors
    assert "Dropout" not in dropout.errors + (box / "unused_dropout/r/log.txt").read_text()
    assert "not called" not in late.errors + (box / "late_module/r/log.txt").read_text()
    assert scripted.one("no_gradient")["text"].startswith("`body.spare` got no gradient")
    assert box.merged("scripted/r").find("forward/head (Linear)")


@pytest.mark.endurance
def test_longer_episodes_are_no_slowdown(box):
    (report,) = run_scripts(box, longer_episodes=85)
    assert report.one("slowdown")["severity"] == "note"
    assert report.all("hotspot")[0]["line"] == line_of("longer_episodes", "programs.py")


# ---- Ranks ----


def run_ranks(box, wrapper, case):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launcher += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    command = observed([*launcher, SCRIPTS / "waiting_ranks.py", wrapper, case])
    return Report(box, box.run(*command, GLOO_SOCKET_IFNAME="lo").stderr)


@pytest.mark.parametrize("wrapper", ["ddp", "fsdp"])
def test_a_straggler_is_named_with_what_it_does(box, wrapper):
    report = run_ranks(box, wrapper, "one_slow")
    straggler = report.one("straggler")
    assert (straggler["rank"], straggler["line"]) == (1, line_of("one_slow", "waiting_ranks.py"))
    assert report.facts["shares"]["collective_wait"] > 2 * report.facts["shares"]["backward"]
    assert (report.warnings(), report.facts["not_seen"]) == ({"straggler"}, {})
    assert logged_losses(box / "r") == printed_losses((box / "losses0.txt").read_text())


@pytest.mark.endurance
@pytest.mark.parametrize(
    ("case", "kind", "words"),
    [
        ("cut_off", "no_gradient", "`body` got no gradient"),
        ("dead", "dead_units", "all 32 units in one rank's part of `body`"),
        ("nan_update", "nan", "step 50, update: 1,024 NaN in the parameter body.weight"),
    ],
)
def test_a_sharded_model_gets_the_same_checks(box, case, kind, words):
    report = run_ranks(box, "fsdp", case)
    assert report.warnings() - {"straggler"} == {kind}
    assert words in report.one(kind)["text"]
