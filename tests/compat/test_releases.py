"""What was written for a release, or by it, still works. Each v*/ folder is frozen."""

import json
import re
import shutil
from pathlib import Path

import pytest
from harness import INCLUDE, Trace, profiler
from looptap_dump import load

HERE = Path(__file__).parent
RELEASES = sorted(run.parent for run in HERE.glob("v*/run"))
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def test_each_kind_of_plugin(box):
    release = HERE / "v0.1"
    for kind in ("schedule", "handler", "callback", "hook", "store"):
        box.run(
            *("c++", "-std=c++17", "-shared", "-fPIC", "-I", INCLUDE, f"-DBUILD_{kind.upper()}"),
            *(release / "plugins.cpp", "-o", f"old_{kind}.so"),
        )
    handlers = [
        {"old_handler": {"names": ["work", "loss"], "scale": 0.5}},
        {"json": {"artifact_name": "old://{batch}"}},
    ]
    config = profiler({"old_schedule": {"step": 2}}, handlers)
    result = box.train(
        config | {"callbacks": ["old_callback"], "stores": ["old_store"]}, "plugin_paths=."
    )
    assert "old_handler: run r, step 2, 1 active, 3 completed, work loss 0.166667" in result.stderr
    assert re.search("asks the loop to stop: loss 0.25", result.stderr)
    assert "got old://3" in result.stderr
    assert "finished 4 steps" in result.stdout

    said = box.train(
        {"callbacks": ["old_hook"]}, "plugin_paths=.", program=["scenarios", release.name]
    ).stderr
    assert (said.count("Linear gives 4 of float32"), said.count("2 parameters")) == (1, 1)


@each_release
def test_every_key_and_option_loads(box, release):
    box.run("looptap", "validate", release / "every_option.yaml")


@pytest.mark.parametrize(
    "file", sorted(HERE.glob("v*/commands.json")), ids=lambda it: it.parent.name
)
def test_every_command_and_flag_is_there(box, file):
    for command, flags in json.loads(file.read_text()).items():
        usage = box.run("looptap", *command.split(), "--help").stdout
        assert set(flags) <= set(re.findall(r"(?<!\S)-[-\w]+", usage))


@each_release
def test_its_traces_replay_and_merge(box, release):
    run = release / "run"
    box.run(
        "looptap", "replay", run / "resolved_config.yaml", run / "traces/node0.json", "-o", "out"
    )
    assert box.windows("out/run/traces") == {
        "ep0-ba2-rank0.json": [0, 1],
        "ep1-ba4-rank0.json": [2, 3],
    }
    box.run("looptap", "merge", run, "-o", "all.json")
    assert len(Trace(box / "all.json").of_phase("X")) == len(
        Trace(run / "traces/node0.json").of_phase("X")
    )


@each_release
def test_its_run_folder_gives_a_report(box, release):
    run = shutil.copytree(release / "run", box / "run")
    assert box.ctl("status", run=run).stdout.startswith("ended at step 4, epoch 1")
    assert "unreadable" not in [finding["kind"] for finding in box.findings(run)]
    data = json.loads(
        re.search('application/json">(.*?)</script>', (run / "report.html").read_text())[1]
    )
    assert (data["traced"]["steps"], len(data["metrics"][0]["points"])) == (4, 4)
    assert data["stepTimes"]["whole"]


@each_release
def test_its_checkpoint_resumes_and_its_dump_equals_todays(box, release):
    def train(*settings):
        flags = [word for setting in settings for word in ("--set", setting)]
        config = release / "run/resolved_config.yaml"
        return box.run(
            "looptap", "run", config, *flags, "--", "scenarios", release.name
        ).stdout.split()

    shutil.copytree(release / "run", box / "run")
    resumed = train("if_exists=resume", "variables.epochs=4")
    unbroken = train("run_name=whole", "variables.epochs=4")
    assert resumed[1] == "2,"
    assert float(resumed[-1]) == pytest.approx(float(unbroken[-1]), abs=1e-4)
    box.run(
        "looptap", "diff", release / "run/dumps/dumps_0.npz", "whole/dumps/dumps_0.npz", "--strict"
    )
    assert load(release / "run/dumps")[0]["layer.fwd"].shape == (4, 1)
