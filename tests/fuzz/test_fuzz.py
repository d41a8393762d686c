"""Each parser that we wrote, under libFuzzer for FUZZ_SECONDS. `./dev sanitize` runs it."""

import collections
import io
import json
import os
import re
import signal
import zipfile

import numpy as np
import pytest
import torch
from harness import NEVER, ROOT, profiler


def npz_seeds():
    manifest = {
        "format": 1,
        "root": "Net",
        "arrays": {"x.fwd": {"key": "x.fwd", "dtype": "float32", "steps": [0, 1], "order": [0, 0]}},
    }
    for dtype in ("f2", "f4", "i8", "c8", "b1"):
        np.save(file := io.BytesIO(), np.ones((2, 3), dtype))
        yield json.dumps(manifest).encode() + b"\n" + file.getvalue()


def pickle_seeds():
    plain = {"a": [1, 2.5, None, ("x", True)], "b": torch.Size([2]), "c": torch.device("cpu")}
    plain |= {"d": {1}, "e": b"x", "f": 1j, "g": 2**80, (1, 2): collections.Counter("ab")}
    tensors = (torch.ones(2).to(torch.uint16), torch.eye(2).to_sparse())
    for value in (torch.nn.Linear(2, 3).state_dict(), plain, *tensors):
        torch.save(value, file := io.BytesIO())
        yield zipfile.ZipFile(file).read("archive/data.pkl")


def zip_seeds():
    torch.save(torch.ones(2), file := io.BytesIO())
    yield file.getvalue()


def request_seeds():
    for change in ("profiler.prof_schedule={cyclic: {active: 2}}", "callbacks.sheet.enabled=false"):
        yield json.dumps({"command": "set", "assignments": [change]})


def hang_and_crash(box):
    """Leaves the folder "run" of a job that hung, and then crashed."""
    variables = {"batches": 9, "stalls": {"at4": 2500}, "special_step": 4, "special": "abort"}
    config = profiler(NEVER, ["flight_recorder"], **variables)
    config["callbacks"] = [{"black_box": {"hang_seconds": 0.5}}]
    box.train(config, "run_name=run", status=-signal.SIGABRT)
    box.findings("run")


FILES_OF_A_RUN = {"crash": "run/crash.json", "hang": "run/hang.json"}
SEEDS = {
    "flight": lambda: [bytes(20)],
    "crash": list,
    "hang": list,
    "config": lambda: [
        *(p.read_bytes() for p in ROOT.glob("configs/*.yaml")),
        "variables: {a: &x {b: [1]}, c: {<<: *x}}",
    ],
    "name": lambda: ["{run_name}/ba{batch:06d}-{total_wct:.2f}{{}}.json"],
    "trace": lambda: [p.read_bytes() for p in ROOT.glob("tests/compat/v*/run/traces/ep0*.json")],
    "memory": lambda: [(ROOT / "tests/fuzz/seeds/memory.json").read_bytes()],
    "health": lambda: [(ROOT / "tests/fuzz/seeds/health.json").read_bytes()],
    "npz": npz_seeds,
    "zip": zip_seeds,
    "request": request_seeds,
    "checkpoint": pickle_seeds,
}


@pytest.mark.parametrize("parser", SEEDS)
def test_no_input_crashes_hangs_or_exhausts_memory(box, parser):
    if parser in ("flight", *FILES_OF_A_RUN):
        hang_and_crash(box)
    if parser in FILES_OF_A_RUN:
        box.write(
            "corpus/real", (box / FILES_OF_A_RUN[parser]).read_bytes().replace(b"went_on", b"stuck")
        )
    for number, seed in enumerate(SEEDS[parser]()):
        box.write(f"corpus/{number}", seed)
    program = "fuzz_checkpoint" if parser == "checkpoint" else "fuzz_parsers"
    limits = [
        f"-max_total_time={os.environ.get('FUZZ_SECONDS', 10)}",
        "-timeout=25",
        "-malloc_limit_mb=1024",
    ]
    log = box.run(program, "corpus", "-seed=1", *limits, FUZZ_PARSER=parser).stderr
    assert re.search(r"\bNEW\b", log), "it found no new path, so it is not reaching the parser"
