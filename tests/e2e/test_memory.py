"""The memory plugin: its totals, its leaks, and what it leaves when memory runs out."""

import json
import resource
import subprocess

import pytest
from harness import BUILD, ROOT, profiler, wait_for
from loop_shapes import Observed

KIB, MIB = 1 << 10, 1 << 20
# The steps, the bytes that each one keeps if they are tensors', and words of the finding.
LEAKS = {
    "leak_by_concatenation": (300, 96 * KIB, "What piles up: "),
    "leak_in_evaluation": (600, 102.4 * KIB, "NoGradGuard"),
    "leak_now_and_then": (8000, 256 * KIB / 37, "What piles up: "),
    "leak_of_graph": (6000, None, "adds to a graph that is kept across steps"),
    "leak_of_losses": (6000, None, "Small tensors pile up"),
    "leak_of_outputs": (400, 128 * KIB, "of activations from"),
    "leak_on_another_thread": (400, 128 * KIB, "What piles up: "),
}
STEADY = {
    "steady_after_warming_up": 600,
    "steady_by_epochs": 400,
    "steady_replay_buffer": 600,
    "steady_with_detached_total": 6000,
    "steady_with_varying_lengths": 200,
}
# With no budget, a finding cannot depend on full steps that come by chance.
with_and_without_budget = pytest.mark.parametrize(
    "settings", [(), ("watch_budget=0",)], ids=["default", "no_budget"]
)
MEMORY_FINDINGS = {"memory_growth", "out_of_memory"}


def planted(errors):
    return errors.split("planted: ")[1].split()[0]


def saved(box):
    return json.loads((box / "r/memory.json").read_text())


def findings_of(box):
    return {finding["kind"]: finding for finding in box.findings()}


def test_every_loop_is_tested(box):
    names = {n for n in box.run("loops").stdout.split() if n.startswith(("leak_", "steady_"))}
    assert names == {*LEAKS, *STEADY, "leak_outside_tensors"}


@pytest.mark.parametrize("program", ["loops", "loops_with_run", "loops_with_steps"])
def test_the_peak_of_an_mlp_under_adam_is_as_computed_by_hand(box, program):
    run = Observed(box, program, "memory_of_adam", 10)
    first, second = 4 * (784 * 512 + 512), 4 * (512 * 10 + 10)
    weights, largest, batch = first + second, 4 * 784 * 512, 4 * 64 * 784
    peak = run.report["memory"]["devices"]["cpu"]["peak"]
    # Adam divides the root of one moment into a new tensor, so two as large as a weight are alive.
    kinds = {"parameters": weights, "gradients": weights, "optimizer_state": 2 * weights}
    kinds |= {"activations": 0, "other": batch + 2 * largest}
    assert peak["kinds"] == pytest.approx(kinds, rel=0.01, abs=100)
    assert (peak["bytes"], peak["phase"]) == (sum(peak["kinds"].values()), "optimizer")
    modules = {h["module"]: h["bytes"] for h in peak["holders"] if h["kind"] == "parameters"}
    assert modules == {"0 (Linear)": first, "2 (Linear)": second}
    rows = [(h["line"], h["function"], h["module"], h["kind"]) for h in peak["holders"]]
    assert len(rows) == len(set(rows))
    assert "Tensors peak at 9.5 MiB" in run.errors
    assert run.report["memory"]["outside_tensors"] > 10 * MIB
    assert run.output == box.run("loops", "memory_of_adam", 10).stdout
    assert max(sum(kinds) for _, kinds in saved(box)["step"]["rows"]) == pytest.approx(
        peak["bytes"], rel=0.01
    )


def test_the_events_of_a_window_are_kinetos_and_reach_only_handlers_that_ask(box):
    config = profiler(
        {"cyclic": {"skip_first": 3, "warmup": 0, "active": 4}}, ["json", "allocations"]
    )
    config["profiler"] |= {
        "memory": True,
        "torch_prof_profile_memory": True,
    }
    box.train(config, program=["loops_with_steps", "memory_of_adam", 10])
    [file] = (box / "r/torch_traces").glob("*.json")
    events = json.loads(file.read_text())["traceEvents"]
    theirs = [event["args"]["Bytes"] for event in events if event.get("name") == "[memory]"]
    rows = [line.split(" ") for line in (box / "allocations.txt").read_text().splitlines()]
    taken = sum(int(size) for size, _ in rows if int(size) > 0)
    assert taken == pytest.approx(sum(size for size in theirs if size > 0), rel=0.01)
    assert {line.split(":")[0] for _, line in rows} == {"leaks.cpp", "truth.hpp"}
    trace = box.merged()
    live = trace.series("memory/tensors/cpu", "allocated_bytes")
    assert len(live) == len(rows)
    assert min(live) > 3 * 4 * 784 * 512  # it does not start from zero
    assert trace.find("allocate", "i") == []


@pytest.mark.parametrize("name", LEAKS)
@with_and_without_budget
def test_a_leak_is_named_by_its_line(box, name, settings):
    steps, each_step, words = LEAKS[name]
    run = Observed(box, "loops", name, steps, *settings)
    finding = run.findings["memory_growth"]
    assert (finding["graphs"] or finding["piles"])[0]["line"] == planted(run.errors)
    assert planted(run.errors) in finding["text"]
    assert words in finding["text"] + finding["advice"]
    assert finding["device"] == ("cpu" if each_step else "")
    if each_step:
        assert finding["bytes_per_step"] == pytest.approx(each_step, rel=0.05)


def test_growth_outside_tensors_blames_no_tensor(box):
    finding = Observed(box, "loops", "leak_outside_tensors", 400).findings["memory_growth"]
    assert finding["bytes_per_step"] == pytest.approx(400_000, rel=0.1)
    assert (finding["device"], finding["piles"], finding["graphs"]) == ("", [], [])


@pytest.mark.parametrize("name", STEADY)
@with_and_without_budget
def test_a_sound_loop_raises_no_alarm(box, name, settings):
    run = Observed(box, "loops", name, STEADY[name], *settings)
    assert not MEMORY_FINDINGS & set(run.findings)
    assert "warning: memory" not in run.errors


def test_a_running_job_warns_and_answers_and_its_last_snapshot_outlives_it(box):
    config = {"profiler": {"prof_schedule": "cyclic", "memory": {"limit": "400MiB"}}}
    with box.start(
        config, ["looptap", "run", "r.yaml", "--", "loops", "memory_until_it_is_killed", "300"]
    ) as job:
        wait_for(
            lambda: (
                (box / "r/memory.json").exists()
                and saved(box)["devices"]["cpu"]["bytes"] > 270 * MIB
            )
        )
        wait_for(
            lambda: (
                "would reach the config's limit of 400 MiB in " in (box / "r/log.txt").read_text()
            )
        )
        job.kill()
        job.wait()
    first = box.findings()[0]
    assert first["kind"] == "out_of_memory"
    assert "may have been killed for its memory" in first["text"]
    assert first["holders"][0]["line"].startswith("leaks.cpp:")


def test_ctl_prints_the_holders(box):
    config = {"profiler": {"memory": True}}
    with box.start(
        config, ["looptap", "run", "r.yaml", "--", "loops", "memory_of_adam", "999999999"]
    ):
        wait_for(lambda: box.status()[0]["step"] > 2)
        printed = box.run("looptap", "ctl", "r", "memory").stdout
    assert printed.startswith("cpu: ")
    assert "1.5 MiB  parameters       leaks.cpp:" in printed
    assert "outside tensors: " in printed


def test_under_ulimit_the_report_names_the_largest_holder(box):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (6 << 30, 6 << 30))

    command = [BUILD / "bin/looptap", "run", "--set", "output_dir=.", "--set", "run_name=r", "--"]
    command += [BUILD / "bin/loops", "memory_until_it_fails", "1000"]
    result = subprocess.run(
        command, cwd=box.folder, preexec_fn=limit, capture_output=True, text=True, check=False
    )
    assert result.returncode == 1
    assert "the program caught: " in result.stderr
    first = box.findings()[0]
    assert (first["kind"], first["request"]["bytes"]) == ("out_of_memory", 16 * MIB)
    assert first["holders"][0]["line"] == first["request"]["line"] == planted(result.stderr)
    assert first["holders"][0]["bytes"] == 16 * MIB * first["holders"][0]["tensors"] > 1 << 30
    assert "error: memory: " + first["text"] in result.stderr


@pytest.mark.parametrize("program", ["device_train", "linked_device_train"])
def test_an_accelerator_has_its_own_totals_leaks_and_failures(box, program):
    lines = (ROOT / "tests/gpu/train.cpp").read_text().splitlines()
    line = f"train.cpp:{next(i for i, text in enumerate(lines, 1) if 'kept_.push_back' in text)}"
    config = {"profiler": {"memory": True}, "if_exists": "overwrite"}
    box.train(config, program=[program, "standin:0", "steps=100", "gflops=100", "leak=1024"])
    device = saved(box)["devices"]["standin:0"]
    assert device["peak"]["bytes"] < device["reserved"] < device["peak"]["bytes"] + 2 * MIB
    assert device["peak"]["kinds"]["parameters"] > 4 * 96 * 96
    growth = findings_of(box)["memory_growth"]
    assert (growth["device"], growth["piles"][0]["line"]) == ("standin:0", line)
    assert "the device's limit of 448 MiB" in growth["text"]  # others have the rest of its 512

    box.train(config, program=[program, "standin:0", "gflops=100", "leak=102400"], status=1)
    failure = findings_of(box)["out_of_memory"]
    assert (failure["device"], failure["holders"][0]["line"]) == ("standin:0", line)
    assert failure["holders"][0]["bytes"] == 400 * MIB


def test_it_also_works_as_a_callback_without_a_profiler(box):
    box.train({"callbacks": ["memory"]}, program=["loops", "leak_of_outputs", 400])
    assert "memory_growth" in findings_of(box)


@pytest.mark.parametrize(
    "text", ["", "[]", '{"version": 1, "started": 1e99, "devices": {"cpu": 3}}']
)
def test_a_damaged_file_is_left_out(box, text):
    Observed(box, "loops", "memory_of_adam", 5)
    (box / "r/memory.json").write_text(text)
    assert "memory" not in json.loads(box.run("looptap", "report", "r", "--json").stdout)
