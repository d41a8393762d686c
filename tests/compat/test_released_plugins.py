"""Plugins built with a release's headers load and work. Each v*/ folder is frozen."""

import re
from pathlib import Path

import pytest
from harness import profiler

RELEASES = sorted(Path(__file__).parent.glob("v*"))


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
@pytest.mark.parametrize("headers", ["its own", "today's"])
def test_each_kind_of_plugin(box, release, headers):
    include = release / "include" if headers == "its own" else release.parents[2] / "core/include"
    for kind in ("schedule", "handler", "callback"):
        box.run(
            *("c++", "-std=c++17", "-shared", "-fPIC", "-I", include, f"-DBUILD_{kind.upper()}"),
            *(release / "plugins.cpp", "-o", f"old_{kind}.so"),
        )
    handler = {"old_handler": {"names": ["work", "loss"], "scale": 0.5}}
    config = profiler({"old_schedule": {"step": 2}}, [handler]) | {"callbacks": ["old_callback"]}
    result = box.train(config, "plugin_paths=.")
    assert "old_handler: run r, step 2, 1 active, 3 completed, work loss 0.166667" in result.stderr
    assert re.search("asks the loop to stop: loss 0.25", result.stderr)
    assert "finished 4 steps" in result.stdout


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_stored_run_folder_opens(box, release):
    run = release / "run"
    box.run("looptap", "replay", run / "resolved_config.yaml", run / "node0.json", "-o", "out")
    assert box.windows("out/r/traces") == {
        "ep0-ba2-rank0.json": [0, 1],
        "ep1-ba4-rank0.json": [2, 3],
    }
