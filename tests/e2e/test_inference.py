"""What looptap reads from a loop that tells it nothing, or little."""

import json
import shutil
from collections import Counter

import pytest
from harness import BUILD, ROOT, free_port, json_lines, profiler
from loop_shapes import STEPS, Observed, check_steps_and_losses


def test_every_loop_is_tested(box):
    names = box.run("loops").stdout.split()
    elsewhere = ("hazard_", "nan_", "sound_", "loss_scaling_", "deep_", "rescaled_", "unseen_")
    elsewhere += ("leak_", "steady_", "memory_", "mishap_", "faulty_", "healthy_")
    elsewhere += ("mistake_", "alike_", "program_")
    assert {n for n in names if not n.startswith(elsewhere)} == {*STEPS, "through_pointers"}


@pytest.mark.parametrize("name", STEPS)
def test_steps_and_losses_are_exact_and_training_is_unchanged(box, name):
    run = check_steps_and_losses(box, "loops", name)
    assert run.output == box.run("loops", name, STEPS[name]).stdout
    assert sum(run.report["shares"].values()) == pytest.approx(1)


@pytest.mark.parametrize("name", ["accumulate", "adam_then_lbfgs", "by_hand", "wgan"])
@pytest.mark.parametrize("program", ["loops_with_run", "loops_with_steps"])
def test_a_linked_program_sees_the_same(box, program, name):
    check_steps_and_losses(box, program, name)
    spans = {span["name"] for span in box.merged().of_phase("X")}
    assert "event/backward" in spans
    assert ("event/optimizer_step" in spans) == (name != "by_hand")
    assert any(name.endswith("(Linear)") for name in spans)


def test_inference_can_be_switched_off_where_the_loop_marks_its_steps(box):
    run = Observed(box, "loops_with_steps", "plain", 20, "infer=false")
    assert (run.report["steps"], run.losses, run.report["shares"]["backward"]) == (20, [], 0)
    refused = box.run("looptap", "run", "--set", "infer=false", "--", "loops", "plain", 1, status=2)
    assert "leaves nothing to see" in refused.stderr


def test_a_loss_that_the_program_logs_is_not_logged_twice(box):
    box.train(profiler("always", steps=20), program=["plain_loop"])
    assert [line["step"] for line in json_lines(box / "r/metrics.jsonl")] == list(range(20))


@pytest.mark.parametrize(
    "name", ["slow_loader", "slow_loader_with_metric", "accumulate", "data_loader"]
)
def test_a_slow_loader_is_named(box, name):
    run = Observed(box, "loops", name, 5 * STEPS[name])
    assert "data_wait" in run.findings
    assert [f["kind"] for f in run.report["findings"] if "function" in f] == ["data_wait"]


@pytest.mark.parametrize(
    ("name", "span", "share"),
    [
        ("simulator", "event/between_steps", "other"),
        ("tensor_simulator", "event/between_steps", "other"),
        ("remote_environment", "event/rollout", "inference"),
        ("ppo", "event/rollout", "inference"),
        ("evaluation", "event/evaluation", "eval"),
    ],
)
def test_other_work_between_steps_is_not_data(box, name, span, share):
    run = Observed(box, "loops", name, 3 * STEPS[name])
    assert "data_wait" not in run.findings
    assert run.report["shares"][share] > 0
    assert box.merged().find(span)


def test_a_round_is_described_and_step_optimizer_overrides_it(box):
    assert "1 of Generator, 5 of Critic" in Observed(box, "loops", "wgan", 4).errors
    assert Observed(box, "loops", "wgan", 4, "step_optimizer=1").report["steps"] == 20
    assert Observed(box, "loops", "gan_by_hand", 4).report["steps"] == 4
    assert "made no update" in Observed(box, "loops", "wgan", 4, "step_optimizer=5").errors


def test_updates_that_cannot_be_seen_are_reported_while_the_program_runs(box):
    run = Observed(box, "loops", "through_pointers", 1500)
    assert run.report["steps"] == 0
    assert run.errors.index("no step has been seen in 1000") < run.errors.index("truth:")


@pytest.mark.endurance
def test_a_program_that_does_not_train_is_told_so_in_time(box):
    errors = Observed(box, "loops", "hazard_starts_late", 3).errors
    assert errors.index("no training has been seen") < errors.index("training begins")


# ---- The program's own modules ----

BLOCK = ["{0} (Block)", "{0}.before (RmsNorm)", "{0}.mixer.1 (Swish)", "{0}.after (RmsNorm)"]
OWN = [name.format(f"blocks.{i}") for i in range(2) for name in BLOCK]


def copy_of_loops(box, *strip_flags):
    box.run("strip", *strip_flags, BUILD / "bin/loops", "-o", box / "copy")
    return box / "copy"


def module_calls(box):
    """How often each span occurs in one of the ten steps that the built-in config traces."""
    trace = box.merged()
    start = trace.find("event/batch")[1]["ts"]
    counts = Counter(span["name"] for span in trace.of_phase("X") if span["ts"] >= start)
    return {name: count / 10 for name, count in counts.items()}


@pytest.mark.parametrize("program", ["loops", "loops_with_steps"])
def test_own_modules_get_spans_under_their_paths(box, program):
    Observed(box, program, "language_model", 20)
    calls = module_calls(box)
    for name in [*OWN, "LanguageModel", "memory (LSTM)", "blocks.1.mixer (Sequential)"]:
        assert (calls[f"forward/{name}"], calls[f"backward/{name}"]) == (1, 1), name
    assert "inferred from stacks" in (box / "r/log.txt").read_text()


def test_an_own_module_holds_its_operators_and_nothing_after_them(box):
    Observed(box, "loops", "language_model", 20, "profiler.torch_prof_enabled=true")
    trace = box.merged()

    def operators_in(module):
        span = trace.find(f"forward/{module}")[3]
        inside = [
            e
            for e in trace.of_phase("X")
            if span["ts"] < e["ts"] + e["dur"] / 2 < span["ts"] + span["dur"]
        ]
        return {event["name"] for event in inside}

    assert {"aten::square", "aten::rsqrt"} <= operators_in("blocks.1.after (RmsNorm)")
    assert "aten::linear" not in operators_in("blocks.1.mixer.1 (Swish)")
    assert "aten::log_softmax" in operators_in("LanguageModel")
    # The program computes for a millisecond between the model and the loss.
    model, loss = trace.find("forward/LanguageModel")[3], trace.find("aten::nll_loss")[3]
    assert loss["ts"] - (model["ts"] + model["dur"]) > 200


def test_without_debug_information_an_inlined_forward_is_known_by_its_children(box):
    Observed(box, copy_of_loops(box, "--strip-debug"), "language_model", 20)
    calls = module_calls(box)
    # A long pause between two children splits a call, and an interrupt can cause one.
    for name in OWN:
        assert 1 <= calls[f"forward/{name}"] < 2, name
    assert calls["forward/LanguageModel"] >= 1
    assert "build with -g" in (box / "r/log.txt").read_text()


def test_a_stripped_program_gets_what_can_be_known(box):
    check_steps_and_losses(box, copy_of_loops(box), "language_model")
    calls = module_calls(box)
    assert calls["forward/blocks.1 (Block)"] >= 1
    assert "forward/blocks.1.after (RmsNorm)" not in calls
    assert "build with -g" in (box / "r/log.txt").read_text()


def test_the_time_of_a_hook_is_charged_to_no_module(box):
    hook = {"nan": {"raise_exception": True}}
    config = profiler("always", ["json", "summary"]) | {"debugging": {"forward_hooks": [hook]}}
    box.train(config, program=["loops", "plain", 10])
    trace = box.merged()
    model = trace.find("forward/Sequential")[5]
    hooks = [
        h for h in trace.find("callback/nan/tensors") if 0 < h["ts"] - model["ts"] < model["dur"]
    ]
    assert len(hooks) >= 4
    box.findings()
    data = json.loads((box / "r/report.html").read_text().split('json">')[1].split("</script>")[0])
    total = next(row[2] for row in data["modules"] if row[0] == "forward/Sequential")
    spans = sum(span["dur"] for span in trace.find("forward/Sequential"))
    assert total / 1000 <= spans - sum(hook["dur"] for hook in hooks) + 0.1


# ---- The sampler ----


def line_of(text, file):
    lines = (ROOT / "tests/loops" / file).read_text().splitlines()
    return f"{file}:{next(i for i, line in enumerate(lines, 1) if text in line)}"


@pytest.mark.parametrize(("name", "steps"), [("simulator", 500), ("ppo", 200), ("reinforce", 200)])
def test_the_programs_own_function_is_named(box, name, steps):
    run = Observed(box, "loops", name, steps)
    (hotspot,) = (finding for finding in run.report["findings"] if "function" in finding)
    assert hotspot["function"] == "loops::simulate"
    assert hotspot["line"] == line_of("position * 0.999", "main.cpp")
    assert "`loops::simulate` takes" in run.errors
    assert "data_wait" not in run.findings


@pytest.mark.parametrize(("flags", "name"), [(["--strip-debug"], "loops::simulate"), ([], "")])
def test_the_finding_says_what_debug_information_would_add(box, flags, name):
    hotspot = Observed(box, copy_of_loops(box, *flags), "simulator", 500).findings["hotspot"]
    assert (hotspot["function"], hotspot["line"], "-g" in hotspot["advice"]) == (name, "", True)


def test_samples_reach_the_trace_at_the_chosen_rate(box):
    def samples(hertz):
        config = profiler({"always": {"save_every": 0}})
        config["profiler"]["sampler"] = {"hertz": hertz}
        box.train(config, "if_exists=overwrite", program=["loops", "simulator", 300])
        return [event for event in box.merged().of_phase("i") if event["cat"] == "sample"]

    slow, quick = samples(20), samples(200)
    assert len(quick) > 3 * len(slow) > 0
    own = next(sample["args"] for sample in quick if sample["name"] == "loops::simulate")
    assert (own["share"], own["stack"].split(" > ")[0]) == ("other", "main")


@pytest.mark.parametrize("hazard", ["throws", "allocates", "loads_libraries", "waits"])
def test_sampling_neither_hangs_nor_disturbs_the_program(box, hazard):
    run = Observed(box, "loops", f"hazard_{hazard}", 400, "profiler.sampler_hertz=1000")
    assert run.report["steps"] == 400
    assert json.loads((box / "r/samples.json").read_text())["stacks"]


def test_the_sampler_gives_way_to_a_program_that_uses_its_signal(box):
    assert "uses SIGURG" in Observed(box, "loops", "hazard_owns_the_signal", 50).errors


# ---- The built-in config ----


def test_with_no_config_a_run_ends_with_its_findings_and_its_report(box):
    errors = box.run("looptap", "run", "--", "loops", "slow_loader", 20).stderr
    (folder,) = (box / "runs").iterdir()
    assert "waiting for data takes" in errors
    assert errors.endswith(f"wrote {folder}/report.html\n")
    assert len(errors.splitlines()) < 20


def test_init_writes_that_config_and_replaces_nothing(box):
    box.run("looptap", "init")
    assert (box / "looptap.yaml").read_text() == (ROOT / "configs/checkup.yaml").read_text()
    box.write("mine.yaml", "# mine")
    assert "exists already" in box.run("looptap", "init", "mine.yaml", status=2).stderr
    assert (box / "mine.yaml").read_text() == "# mine"
    for words in (["looptap.yaml", "--"], ["looptap.yaml"], ["--", "looptap.yaml"]):
        box.run("looptap", "run", "--set", "output_dir=out", *words, "loops", "plain", 2)
    assert len(list((box / "out").iterdir())) == 3
    assert "give the PROGRAM" in box.run("looptap", "run", "looptap.yaml", status=2).stderr


def test_a_long_run_thins_out_its_metrics_and_keeps_its_count(box):
    run = Observed(box, "loops", "plain", 300, "thin_out_after=0")
    assert run.report["steps"] == 300
    assert len(run.losses) < 30
    assert run.losses[-1] == run.true_losses()[-1]


@pytest.mark.parametrize("folder", ["plain", "with space"])
def test_children_that_train_are_observed_and_the_others_are_not(box, folder):
    looptap = "looptap"
    if " " in folder:
        for part in ("bin/looptap", "lib", "share"):
            (box / folder / part).parent.mkdir(parents=True, exist_ok=True)
            (shutil.copy if "/" in part else shutil.copytree)(BUILD / part, box / folder / part)
        looptap = box / folder / "bin/looptap"
    script = "loops >/dev/null; loops plain 5; loops_with_steps wgan 3; exit 6"
    result = box.run(looptap, "run", "--children", "--", "sh", "-c", script, status=6)
    assert result.stdout == box.run("sh", "-c", script, status=6).stdout
    reports = [box.run("looptap", "report", run, "--json") for run in (box / "runs").iterdir()]
    assert sorted(json.loads(report.stdout)["steps"] for report in reports) == [3, 5]


def test_ranks_under_torchrun_share_a_run(box):
    launch = [
        ROOT / ".dev/env/bin/torchrun",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    launch += ["--nproc-per-node=2", "--no-python"]
    box.run("looptap", "run", "--children", "--", *launch, "loops", "plain", 20)
    (folder,) = (box / "runs").iterdir()
    assert {"steps.jsonl", "steps.rank1.jsonl"} <= {path.name for path in folder.iterdir()}


def test_a_seed_reaches_a_child_before_it_draws(box):
    def losses(*flags):
        return box.run("looptap", "run", *flags, "--", "loops", "plain", 2, "unseeded").stdout

    assert losses("--children", "--set", "seed=5") == losses("--set", "seed=5") != losses()
