"""The machine misbehaves. test_failures.py has exit(), fork and handlers that fail."""

import os
import random
import re
import shutil
import signal
import time
from itertools import pairwise

import pytest
from harness import FAULTY_SYSTEM, UNTIL_STOPPED, Trace, begin_ns, json_lines, profiler, wait_for

HANDLERS = ["json", "summary", {"flight_recorder": {"min_excess_ms": 600_000}}]
TRACKERS = {"callbacks": ["tensorboard", "run_record", {"sheet": {"interval_seconds": 0.05}}]}
JOB = profiler({"always": {"save_every": 20}}, HANDLERS, **UNTIL_STOPPED) | TRACKERS
DURING = {"LD_PRELOAD": FAULTY_SYSTEM, "FAULTS_WHILE": "fault"}


def check_readable(box, run="r"):
    """Every published trace is whole, and a report can be made. Gives the steps in the windows."""
    for path in (box / run).glob("traces/[!.]*"):
        assert Trace(path).steps()
    assert "unreadable" not in [finding["kind"] for finding in box.findings(run)]
    return sorted(step for steps in box.windows(f"{run}/traces").values() for step in steps)


def wait_for_a_window(box, run="r"):
    wait_for((box / run / "traces/node0.json").exists)


def wait_for_a_line(path):
    wait_for(lambda: path.exists() and path.stat().st_size > 0)


def wait_for_complaint(job):
    while "cannot" not in (line := job.stderr.readline()):
        assert line, "it ended without one"
    return line


def test_after_a_full_disk_writing_resumes_and_the_gap_is_shown(box):
    with box.start(JOB, FULL_DISK=1, **DURING) as job:
        wait_for_a_window(box)
        box.write("fault", "")
        while "'json' loses its windows" not in (line := job.stderr.readline()):
            assert line, "it ended without a complaint"
        assert "No space left" in line
        time.sleep(1)  # so that the trackers' timers meet the full disk too
        (box / "fault").unlink()
        step = box.status()[0]["step"]
        assert re.search(
            r"gap +.*'json' lost \d+ windows?, .*No space left", box.ctl("status").stdout
        )
        wait_for(lambda: box.status()[0]["step"] > step + 40)
        output, errors = box.stop(job)
    last = int(output.split()[1]) - 1
    assert "record has gaps" in errors
    assert "switched off" not in errors
    (events,) = (box / "r/tensorboard").iterdir()
    assert events.read_bytes().count(b"/loss") == last + 1
    traced = check_readable(box)
    assert (traced[:20], traced[-1]) == (list(range(20)), last)
    assert len(traced) <= last
    assert box.merged().steps() == traced
    (gap,) = (finding for finding in box.findings() if finding["kind"] == "gap")
    assert gap["windows"] * 20 == last + 1 - len(traced)
    assert [line["step"] for line in json_lines(box / "r/metrics.jsonl")] == list(range(last + 1))


def test_a_folder_that_becomes_read_only(box):
    obeying = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    with box.start(JOB, [*obeying, "scripted_loop"]) as job:
        wait_for_a_window(box)
        box.run("chmod", "-R", "a-w", "r")
        assert "Permission denied" in wait_for_complaint(job)
        assert "finished" in box.stop(job)[0]
    error = box.train(JOB, "if_exists=resume", program=[*obeying, "scripted_loop"], status=2).stderr
    assert "Permission denied" in error
    box.run("chmod", "-R", "u+w", "r")
    assert check_readable(box)[:20] == list(range(20))


def test_a_folder_that_is_removed(box):
    with box.start(JOB) as job:
        wait_for_a_window(box)
        job.send_signal(signal.SIGSTOP)
        os.waitpid(job.pid, os.WUNTRACED)
        shutil.rmtree(box / "r")
        job.send_signal(signal.SIGCONT)
        assert box.status()[0]["state"] == "running"
        steps = int(box.stop(job)[0].split()[1])
    assert check_readable(box)[-1] == steps - 1
    assert json_lines(box / "r/metrics.jsonl")[-1]["step"] == steps - 1


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.endurance
def test_a_signal_at_random_moments_leaves_only_whole_files(box, ending):
    pick = random.Random(ending)
    busy = JOB | {"variables": {"batches": 10**9, "spans": 3, "sleep_ms": 0, "load_ms": 1}}
    for run in map(str, range(12 if ending == signal.SIGKILL else 2)):
        with box.start(busy, ["env", "--default-signal=INT", "scripted_loop"], name=run) as job:
            wait_for_a_window(box, run)
            for journal in ("metrics.jsonl", "steps.jsonl"):
                wait_for_a_line(box / run / journal)
            time.sleep(pick.uniform(0, 0.7))
            job.send_signal(ending)
            assert job.wait() == -ending
        steps = check_readable(box, run)
        assert steps == list(range(len(steps))) != []
        logged = [line["step"] for line in json_lines(box / run / "metrics.jsonl")]
        assert logged == list(range(len(logged))) != []
        paces = json_lines(box / run / "steps.jsonl")
        assert paces[0]["first_step"] == 0
        assert all(a["first_step"] + a["steps"] == b["first_step"] for a, b in pairwise(paces))


def test_threads_that_come_and_go(box):
    box.train(profiler("always", batches=3000, passing_threads=True))
    assert len(box.merged().find("on a passing thread")) == 3000


@pytest.mark.unsanitized
def test_memory_levels_off_while_threads_come_and_go(box):
    handlers = [{"summary": {"queue_size": "1MiB"}}, {"flight_recorder": {"queue_size": "1MiB"}}]
    result = box.train(
        profiler("always", handlers, batches=20_000, passing_threads=True, memory_every=5000)
    )
    peaks = [int(kib) for kib in re.findall(r"peak_kib (\d+)", result.stdout)]
    assert peaks[-1] - peaks[0] < 20_000


@pytest.mark.parametrize("seconds", [-86400, 86400])
def test_a_wall_clock_that_jumps(box, seconds):
    with box.start(JOB, CLOCK_SHIFT=seconds, **DURING) as job:
        wait_for_a_window(box)
        box.write("fault", "")
        step = box.status()[0]["step"]
        wait_for(lambda: box.status()[0]["step"] > step + 40)
        box.stop(job)
    assert box.merged().steps() == check_readable(box)
    starts = [begin_ns(span) for span in box.merged().find("event/batch")]
    times = [line["time"] for line in json_lines(box / "r/metrics.jsonl")]
    assert starts[-1] - starts[0] < 600e9
    assert max(times) - min(times) < 600
    assert box.files("r/flight") == []
