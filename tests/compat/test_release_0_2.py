"""What release 0.2 added to the SDK, the API and the formats still works."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from harness import INCLUDE, Trace, json_lines, profiler
from looptap_dump import load

RELEASE = Path(__file__).parent / "v0.2"


def test_its_plugins(box):
    for kind in ("files", "monitor"):
        compiler = ["c++", "-std=c++17", "-shared", "-fPIC", "-I", INCLUDE]
        box.run(
            *compiler, f"-DBUILD_{kind.upper()}", RELEASE / "plugins.cpp", "-o", f"old_{kind}.so"
        )
    config = profiler({"steps": {"at": [1]}}, [{"old_files": {"heading": "a step"}}])
    config |= {"callbacks": ["old_monitor"]}
    said = box.train(config, "plugin_paths=.", program=["scenarios", "v0.2"]).stderr
    assert said.count("Adam updates 2 at 0.1") == 4
    assert json_lines(box / "r/old_files/ba2-rank0.json") == ["a step in C++"]
    assert (box / "r/echo.txt").read_text() == "echo\n1.50 us 2.0 KiB \\x09\n"


def test_its_python_script(box):
    box.write("c.yaml", json.dumps(profiler("always")))
    lines = box.run(sys.executable, RELEASE / "script.py").stdout.splitlines()
    assert lines == ["epoch_end 1 2 0 8 16 True"] * 2 + ["second True"]
    for run in ("first", "second"):
        for name in ("load", "work", "forward/net (Linear)"):
            assert len(box.merged(run).find(name)) == 2
        names = [line["name"] for line in json_lines(box / run / "metrics.jsonl")]
        assert names.count("mine") == 2


def test_its_sparse_dump(box):
    gradient = load(RELEASE / "sparse")[0]["Embedding.bwd.weight"]
    assert gradient[:, 0].tolist() == [0, 0, 1, 0, 0, 0, 0, 2, 0, 0]
    box.train({"callbacks": ["dump"]}, program=["scenarios", "sparse_embedding"])
    box.run("looptap", "diff", RELEASE / "sparse", "r/dumps")


@pytest.mark.parametrize(
    ("run", "kind", "words"),
    [
        ("segfault", "crash", "step 7 (forward), in `go_wrong` (train.py:"),
        ("uncaught", "crash", "(train.py:40): uncaught RuntimeError: mat1 and mat2"),
        ("hang", "hang", "step 7 (forward), in `go_wrong` (train.py:"),
        ("nan", "nan", "step 7, forward: aten::log at train.py:36, in 1 (Größe)"),
        ("slow", "hotspot", "tokenize"),
        ("leak", "memory_growth", "MiB from train.py:"),
        ("starved", "no_gradient", "`head.bias` and `blocks.1.down.bias` got no gradient"),
    ],
)
def test_its_runs_that_went_wrong_give_their_findings(box, run, kind, words):
    shutil.unpack_archive(RELEASE / "mishaps.tar.gz", box.folder, filter="data")
    assert any(words in each["text"] for each in box.findings(run) if each["kind"] == kind)


def test_its_flight_file_gives_a_trace(box):
    shutil.unpack_archive(RELEASE / "mishaps.tar.gz", box.folder, filter="data")
    box.findings("segfault")
    (trace,) = (box / "segfault/flight").iterdir()
    assert Trace(trace).steps() == list(range(7))


def test_its_pending_uploads_are_stored(box):
    shutil.unpack_archive(RELEASE / "mishaps.tar.gz", box.folder, filter="data")
    config = {"stores": [{"folder": {"root": "stored"}}], "if_exists": "resume"}
    box.train(config | {"variables": {"batches": 0}}, "run_name=stranded")
    assert "stranded/traces/ep0-ba2-rank0.json" in box.files("stored")
