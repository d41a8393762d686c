"""Tunes unmodified programs, and sets each claim against long runs, by the program's own clock.

tune.py [NAME...] does only some; `placebo` is the count of false claims.
"""

import json
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
from harness import BUILD, Sandbox

LONG_SECONDS, PAIRS, PLACEBO_TRIES = 6, 3, 20
SCRIPT = sys.executable, Path(__file__).with_name("tunable.py")
PROGRAMS = {name: ("bench_tunable", name) for name in ("demo_cnn", "mlp", "transformer")}
PROGRAMS |= {name: (*SCRIPT, name) for name in ("resnet", "lstm", "recommender", "policy")}
BUILT_INS = "threads", "heap", "fused_optimizer", "channels_last", "flush_denormals"


def sandbox(folder):
    box = Sandbox(Path(folder))
    del box.env["OMP_NUM_THREADS"]
    return box


def measure(name, box):
    program, began = PROGRAMS[name], time.monotonic()
    result = json.loads(box.run("looptap", "tune", "--json", "--", *program, 10**6).stdout)
    row = f"{name:12} step {result['untouched']['step_seconds'] * 1e3:5.2f} ms, "
    row += f"{result['trials']} trials in {time.monotonic() - began:3.0f} s: "
    if result["together"] is None:
        print(row + "nothing helped", flush=True)
        return 1
    tuned = "looptap", "run", "tuned.yaml", "--"
    ratios = [
        float(box.run(*program, LONG_SECONDS).stdout)
        / float(box.run(*tuned, *program, LONG_SECONDS).stdout)
        for _ in range(PAIRS)
    ]
    gain, claim = statistics.geometric_mean(ratios), result["together"]["gain"]
    row += "claimed {value:.2f} ({low:.2f} to {high:.2f}), ".format(**claim)
    row += f"long runs {gain:.2f}{'' if claim['low'] <= gain <= claim['high'] else ' OUTSIDE'}; "
    print(row + ", ".join(it["name"] for it in result["settings"] if it["is_kept"]), flush=True)
    return gain


def count_false_claims(box):
    for name in "abcd":
        shutil.copy(BUILD / "tests/dials/dial.so", box.write(f"plugins/{name}.so", ""))
    off = {name: {"enabled": False} for name in BUILT_INS}
    config = {"plugin_paths": ["plugins"], "callbacks": off}
    # Short trials are the noisiest.
    words = "--json", "--seconds=0.1", "--", *PROGRAMS["mlp"], 10**6
    results = [json.loads(box.looptap("tune", config, *words).stdout) for _ in range(PLACEBO_TRIES)]
    claims = sum(result["together"] is not None for result in results)
    print(f"with four placebos, a gain was claimed in {claims} of {PLACEBO_TRIES} tries")


gains = []
for name in sys.argv[1:] or [*PROGRAMS, "placebo"]:
    with tempfile.TemporaryDirectory() as folder:
        if name == "placebo":
            count_false_claims(sandbox(folder))
        else:
            gains.append(measure(name, sandbox(folder)))
if gains:
    print(f"geometric mean {statistics.geometric_mean(gains):.2f}")
