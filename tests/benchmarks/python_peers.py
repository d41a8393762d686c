"""What looptap and Composer's profiler add to a step of Composer's Trainer, and what a span costs.

No tool can be taken out of a process again, so each case has its own, forked from one parent. They
take turns.
"""

import contextlib
import ctypes
import itertools
import json
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"  # a fork would undo set_num_threads

import torch
import torch.nn.functional as F
from torch import nn

ROUNDS, STEPS, FORKS = 100, 20, 5
WARMUP = 2  # after another process has had the caches

INPUTS, LABELS = torch.randn(64, 784), torch.randint(10, (64,))
MODEL = nn.Sequential(nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10))
OPTIMIZER = torch.optim.SGD(MODEL.parameters(), 1e-6)


class Done(BaseException):
    pass


def turns(pipe):
    """Yields before each step. It reports a step's CPU time: the thread's, and the process's."""

    def wait(*_):
        if not pipe.recv():
            raise Done

    while True:
        # Inside a phase, or looptap would take this for a loop that waits for its data.
        with OPTIMIZER.register_step_pre_hook(wait):
            yield
        yield from range(WARMUP)
        began = time.thread_time_ns()
        yield from range(STEPS)
        pipe.send(((time.thread_time_ns() - began) / STEPS, time.process_time_ns()))


def step():
    OPTIMIZER.zero_grad()
    F.cross_entropy(MODEL(INPUTS), LABELS).backward()
    OPTIMIZER.step()


def plain_loop(steps):
    for _ in steps:
        step()


def under_looptap(steps):
    import looptap

    block = {"prof_schedule": "always", "prof_trace_handlers": ["json"], "sys_prof_cpu": False}
    Path("c.yaml").write_text(json.dumps({"profiler": block | {"module_spans": False}}))
    with contextlib.closing(looptap.Run("c.yaml", set=["output_dir=."])):
        composer_loop(steps)


def composer_loop(steps, has_profiler=False):
    from composer import ComposerModel, Trainer
    from composer.profiler import JSONTraceHandler, Profiler, cyclic_schedule

    class Model(ComposerModel):
        def __init__(self):
            super().__init__()
            self.mlp = MODEL

        def forward(self, batch):
            return self.mlp(batch[0])

        def loss(self, outputs, batch):
            return F.cross_entropy(outputs, batch[1])

    off = dict.fromkeys(
        ("sys_prof_cpu", "torch_prof_profile_memory", "torch_prof_with_flops"), False
    )
    schedule = cyclic_schedule(warmup=0, active=10**9)
    handlers = [JSONTraceHandler(merged_trace_filename=None)]
    Trainer(
        model=Model(),
        optimizers=OPTIMIZER,
        train_dataloader=((INPUTS, LABELS) for _ in steps),
        max_duration=f"{10**9}ba",
        device_train_microbatch_size=len(INPUTS),
        progress_bar=False,
        profiler=Profiler(schedule, handlers, **off) if has_profiler else None,
    ).fit()


IN_COMPOSER = {
    "Composer's Trainer": composer_loop,
    "the same again": composer_loop,
    "looptap in it, steps and phases": under_looptap,
    "Composer's profiler": lambda steps: composer_loop(steps, has_profiler=True),
}


def serve(case, pipe, folder):
    os.chdir(tempfile.mkdtemp(dir=folder))
    os.dup2(os.open(os.path.join(folder, "log.txt"), os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
    with contextlib.suppress(Done):
        case(turns(pipe))


def take_turns(cases, folder):
    """For each case, each round's time for a step, and the process's over all rounds."""
    context = multiprocessing.get_context("fork")
    pipes, children = [], []
    for case in cases:
        ours, theirs = context.Pipe()
        children.append(context.Process(target=serve, args=(case, theirs, folder)))
        children[-1].start()
        theirs.close()
        pipes.append(ours)
    answers = [[] for _ in cases]
    try:
        for number, index in itertools.product(range(ROUNDS + 1), range(len(cases))):
            index = (index + number) % len(cases)
            pipes[index].send(True)
            answers[index].append(pipes[index].recv())
    except (EOFError, ConnectionError):
        sys.exit(Path(folder, "log.txt").read_text())
    finally:
        for pipe, child in zip(pipes, children, strict=True):
            with contextlib.suppress(OSError):
                pipe.send(False)
            child.join()
    return [([ns for ns, _ in each[1:]], each[-1][1] - each[0][1]) for each in answers]


def compare(cases, folder):
    names = list(cases)
    forks = [take_turns([cases[name] for name in names], folder) for _ in range(FORKS)]
    rounds = [[ns for fork in forks for ns in fork[index][0]] for index in range(len(names))]
    whole = [sum(fork[index][1] for fork in forks) for index in range(len(names))]
    print(f"\n{'':44}{'us each':>9}{'added':>8}{'ratio':>8}{'with all threads':>18}")
    for name, times, total in zip(names, rounds, whole, strict=True):
        pairs = list(zip(times, rounds[0], strict=True))
        added = statistics.median(ours - base for ours, base in pairs) / 1000
        ratio = statistics.median(ours / base for ours, base in pairs)
        each = statistics.median(times) / 1000
        print(f"{name:44}{each:9.1f}{added:8.1f}{ratio:8.3f}{total / whole[0]:18.3f}")


def compare_spans(folder):
    import looptap

    def nanoseconds(span, count=20_000):
        began = time.thread_time_ns()
        for _ in range(count):
            with span("name"):
                pass
        return (time.thread_time_ns() - began) / count

    settings = [f"output_dir={folder}", "log_level=error", "profiler.prof_schedule=always"]
    spans = looptap.span, torch.profiler.record_function, contextlib.nullcontext
    with looptap.Run(set=[*settings, "profiler.prof_trace_handlers=[summary]"]) as run, run.step():
        rounds = [[nanoseconds(span) for span in spans] for _ in range(11)]
    ours, theirs, empty = map(statistics.median, zip(*rounds, strict=True))
    print(f"\nA `with` block: looptap.span, recording, {ours:.0f} ns; record_function, idle,")
    print(f"{theirs:.0f} ns ({theirs / ours:.0f} times as long); nullcontext {empty:.0f} ns")


if __name__ == "__main__":
    # Or glibc returns freed memory, which adds page faults to some cases and not to others.
    for option in (-1, -3):  # M_TRIM_THRESHOLD and M_MMAP_THRESHOLD
        ctypes.CDLL(None).mallopt(option, 1 << 25)
    plain_loop(range(100))
    print(f"A Python MLP step, in thread CPU time; medians of {FORKS * ROUNDS} interleaved rounds.")
    with tempfile.TemporaryDirectory() as scratch:
        compare(IN_COMPOSER, scratch)
        compare_spans(scratch)
