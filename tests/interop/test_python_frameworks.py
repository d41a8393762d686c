"""Unmodified scripts under other people's trainers, with the wheel, an older Python and torch."""

import json
import sys

import pytest
from harness import ROOT, Sandbox, free_port
from portable import install_the_wheel
from scripts import (
    calls_in_a_step,
    check_compiled,
    line_of,
    logged_losses,
    observed,
    printed_losses,
    python,
)

pytestmark = pytest.mark.slow

MODULES = {
    "lightning": "net.blocks.1.up (Linear)",
    "lightning_ddp": "net.blocks.1.up (Linear)",
    "composer": "net.blocks.1.up (Linear)",
    "transformers": "transformer.h.5.mlp (GPT2MLP)",
}


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    box = Sandbox(tmp_path_factory.mktemp("wheel"))
    install_the_wheel(box)
    return box / "venv"


@pytest.fixture(autouse=True)
def _with_the_wheel(box, venv):
    """The tests share a cache, so that the part for this torch is built once."""
    box.env |= {"PATH": f"{venv}/bin:{box.env['PATH']}", "PYTHONPATH": ""}
    box.env |= {"LOOPTAP_CACHE_DIR": str(venv / "cache"), "GLOO_SOCKET_IFNAME": "lo"}


@pytest.mark.parametrize("framework", MODULES)
def test_steps_phases_and_losses_are_right_and_training_is_unchanged(box, framework):
    command = python("frameworks.py", framework)
    alone = printed_losses(box.run(*command, MASTER_PORT=free_port()).stdout)
    under = box.run(*observed(command), MASTER_PORT=free_port())
    assert logged_losses(box / "r") == printed_losses(under.stdout) == alone
    assert "saw 12 steps and 1 model" in under.stderr

    report = json.loads(box.run("looptap", "report", "r", "--json").stdout)
    assert report["steps"] == len(alone) == 12
    for share in ("data", "forward", "backward", "optimizer", "eval"):
        assert report["shares"][share] > 0, share
    calls = calls_in_a_step(box.merged(), 1)
    assert (calls["event/backward"], calls["event/optimizer_step"]) == (2, 1)
    assert calls[f"forward/{MODULES[framework]}"] == calls[f"backward/{MODULES[framework]}"] == 2
    assert (box / "r/metrics.rank1.jsonl").exists() == (framework == "lightning_ddp")
    assert "SIGURG" not in under.stderr


def test_this_pythons_stacks_are_read_too(box):
    errors = box.run(*observed(python("mishaps.py", "nan"))).stderr
    assert f"aten::log at {line_of('nan')}, in 1 (Größe)" in errors


def test_inductor_gives_the_same_results(box):
    box.env["TORCHINDUCTOR_CACHE_DIR"] = str(box / "torchinductor_cache")
    box.env["CONDA_PREFIX"] = sys.prefix  # where conda's torch looks for headers
    check_compiled(box, "inductor", ["model"])


def test_the_wheel_can_be_imported(box):
    box.write("c.yaml", "profiler: {prof_schedule: always}")
    box.run("python", ROOT / "tests/compat/v0.2/script.py")
    assert len(box.merged("second").find("backward/net (Linear)")) == 2
