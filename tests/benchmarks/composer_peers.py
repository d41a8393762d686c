"""A span beside Composer's marker, and `looptap merge` beside Composer's merger."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from composer import Callback, Trainer
from composer.models import ComposerClassifier
from composer.profiler import JSONTraceHandler, Profiler, cyclic_schedule
from composer.profiler.json_trace_merger import merge_traces

PEAK_MEMORY = Path(__file__).parents[1] / "support/peak_memory.py"
RANKS = 64
GIGABYTE = 10**9


class TimesMarkers(Callback):
    def __init__(self):
        self.rounds = []

    def batch_start(self, state, logger):
        marker = state.profiler.marker("span")

        def theirs(spans=5000):
            start = time.thread_time_ns()
            for _ in range(spans):
                with marker:
                    pass
            return (time.thread_time_ns() - start) / spans

        for _ in range(11):
            ours = float(subprocess.check_output(["bench_spans", "once"]))
            self.rounds.append((theirs(), theirs(), ours))


def compare_markers(folder):
    timer = TimesMarkers()
    samples = torch.utils.data.TensorDataset(torch.randn(1, 2), torch.zeros(1).long())
    handlers = [JSONTraceHandler(folder=str(folder), merged_trace_filename=None)]
    off = {
        "sys_prof_cpu": False,
        "torch_prof_profile_memory": False,
        "torch_prof_with_flops": False,
    }
    Trainer(
        model=ComposerClassifier(torch.nn.Linear(2, 2), num_classes=2),
        train_dataloader=torch.utils.data.DataLoader(samples),
        max_duration="1ba",
        progress_bar=False,
        callbacks=[timer],
        profiler=Profiler(cyclic_schedule(warmup=0, active=2), handlers, **off),
    ).fit()
    theirs, _, ours = map(statistics.median, zip(*timer.rounds, strict=True))
    noise, ratio = (statistics.median(each[0] / each[i] for each in timer.rounds) for i in (1, 2))
    print(f"\nComposer's marker: {theirs:.0f} ns (to itself: {noise:.2f}); ours: {ours:.1f} ns")
    print(f"{ratio:.0f} times as fast; target 500")


def write_ranks(folder):
    """In Composer's format, which both read."""
    folder.mkdir()
    events = [
        {
            "name": f"event/span_{i // 2 % 40}",
            "cat": "",
            "ph": "BE"[i % 2],
            "ts": 1_790_000_000_000_000 + 7 * i,
            "pid": "RANK",
            "tid": 4242,
            "args": {"epoch": 0, "batch": i // 80},
        }
        for i in range(125_000)
    ]
    sync = {"clock_sync_timestamp_us": 1_790_000_000_000_000, "global_rank": "RANK"}
    events[:0] = [
        {"name": name, "ph": "M", "ts": 0, "pid": "RANK", "tid": 4242, "args": {"value": value}}
        for name, value in sync.items()
    ]
    text = "[\n" + ",\n".join(map(json.dumps, events)) + "\n]"
    files = [folder / f"ep0-ba1-rank{rank}.json" for rank in range(RANKS)]
    for rank, file in enumerate(files):
        file.write_text(text.replace('"RANK"', str(rank)))
    return files


def our_merge(files, output):
    output.unlink(missing_ok=True)
    start = time.perf_counter()
    peak = subprocess.check_output(
        [sys.executable, PEAK_MEMORY, "looptap", "merge", *files, "-o", output]
    )
    return time.perf_counter() - start, int(peak) / 1e6


def compare_mergers(folder):
    files = write_ranks(folder / "ranks")
    size = sum(file.stat().st_size for file in files)
    assert size >= GIGABYTE
    before, _ = our_merge(files, folder / "ours.json")
    start = time.perf_counter()
    merge_traces(folder / "theirs.json", *files)
    theirs = time.perf_counter() - start
    after, megabytes = our_merge(files, folder / "ours.json")
    print(f"\nMerging {size / GIGABYTE:.2f} GB of {RANKS} ranks. Composer: {theirs:.1f} s")
    print(
        f"Ours: {before:.1f} s before it, {after:.1f} s after, in {megabytes:.0f} MB; target 256 MB"
    )
    print(f"{theirs / max(before, after):.1f} times as fast; target 5")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        compare_markers(Path(scratch) / "markers")
        compare_mergers(Path(scratch))
