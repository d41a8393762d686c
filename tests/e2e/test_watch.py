"""`looptap watch`."""

import os
import pty
import subprocess
import termios

from harness import NEVER, UNTIL_STOPPED, as_rank, profiler, wait_for
from mishaps import running, under_looptap


def screen(box, **options):
    return box.run("looptap", "watch", "r", "--once", **options).stdout


def test_it_shows_a_running_job(box):
    estimate = "callbacks.runtime_estimator.max_duration=1e8ba"
    command = under_looptap("loops", "faulty_detach", estimate, steps=10**8)
    with running(box, ["sh", "-c", 'exec "$@" > /dev/null', "sh", *command]):
        box.status()
        text = wait_for(
            lambda: "tensors hold" in (text := screen(box)) and "no gradient" in text and text
        )
    lines = {line.split()[0]: line for line in text.splitlines() if line}
    assert "steps/s" in lines["progress"]
    assert "█" in lines["loss"]
    assert any(unit in text.split("time left")[1].splitlines()[0] for unit in ("hours", "days"))
    assert "backward" in lines["time"]
    assert "died at or after" in screen(box, status=1)


def test_it_lists_the_ranks(box):
    config = profiler(NEVER, **UNTIL_STOPPED)
    with box.start(config, **as_rank(0, 2)), box.start(config, **as_rank(1, 2)) as second:
        box.status()
        second.kill()
        second.wait()
        text = screen(box, status=1)
    assert "steps/s" in text.split("rank 0")[1].splitlines()[0]
    assert "died" in text.split("rank 1")[1].splitlines()[0]


def test_on_a_terminal_it_redraws_until_the_job_ends(box):
    reader, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (6, 40))
    with box.start(profiler(NEVER, **UNTIL_STOPPED)) as job:
        box.status()
        command = ["looptap", "watch", "r", "--interval", "0.1"]
        with subprocess.Popen(command, cwd=box.folder, env=box.env, stdout=terminal) as watch:
            shown = b""
            while shown.count(b"\x1b[H") < 3:
                shown += os.read(reader, 4096)
            assert 0 < shown.split(b"\x1b[H")[1].count(b"\n") < 6
            box.stop(job)
            while b"ended at step" not in shown:
                shown += os.read(reader, 4096)
            assert watch.wait(timeout=120) == 0
    os.close(reader)
    os.close(terminal)


def test_a_folder_of_something_else_is_refused(box):
    assert "not the folder of a run" in box.run("looptap", "watch", ".", status=2).stderr
