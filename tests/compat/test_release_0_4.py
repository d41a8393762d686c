"""What release 0.4 added to the SDK and the formats still works."""

import json
import shutil
from pathlib import Path

from harness import INCLUDE, profiler

RELEASE = Path(__file__).parent / "v0.4"


def test_its_plugins(box):
    for kind in ("speed_up", "check"):
        flags = "-std=c++17", "-shared", "-fPIC", f"-DBUILD_{kind.upper()}", "-I", INCLUDE
        box.run("c++", *flags, RELEASE / "plugins.cpp", "-o", f"old_{kind}.so")
    shutil.copy(RELEASE / "old_handler.py", box.folder)
    config = profiler("always", ["old_handler"]) | {"checks": {"plugins": ["old_check"]}}
    said = box.train(config | {"callbacks": ["old_speed_up"]}, "plugin_paths=.").stderr
    assert ("old_speed_up: level 1" in said, "old_handler: 8 steps" in said) == (True, True)
    assert [it["count"] for it in box.findings() if it["kind"] == "old_rule"] == [8]


def test_its_run_folders_give_their_reports(box):
    shutil.unpack_archive(RELEASE / "runs.tar.gz", box.folder, filter="data")
    for folder in ("mistake", "tuned", "trial"):
        then = json.loads((box / f"{folder}.json").read_text())
        now = json.loads(box.run("looptap", "report", folder, "--json").stdout)
        for key in ("steps", "verdict", "losses", "speed_ups"):
            assert now.get(key) == then.get(key)
        warnings = {it["kind"] for it in then["findings"] if it["severity"] != "note"}
        assert warnings <= {it["kind"] for it in now["findings"]}
        assert set(now["not_seen"]) & set(then["checks"]) <= set(then["not_seen"])
        box.run("looptap", "validate", f"{folder}/resolved_config.yaml")


def test_a_config_that_tune_wrote_loads(box):
    resolved = box.resolve((RELEASE / "tuned.yaml").read_text())
    assert "fused_optimizer" in [name for entry in resolved["callbacks"] for name in entry]
