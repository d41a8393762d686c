"""The part that needs LibTorch compiles against 2.7, which this environment has."""

import sys

import torch
from scripts import SCRIPTS, line_of, observed


def test_a_nan_in_a_light_step_has_its_line(box, binding_cache):
    command = observed([sys.executable, SCRIPTS / "mishaps.py", "nan", 3005], "watch_budget=0")
    errors = box.run(*command, FAULT_STEP=3000, LOOPTAP_CACHE_DIR=binding_cache).stderr
    assert torch.__version__.startswith("2.7.")
    assert f"step 3000, forward: aten::log at {line_of('nan')}, in 1 (Größe)" in errors
