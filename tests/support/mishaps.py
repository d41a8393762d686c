"""Runs the loops of tests/loops/mishaps.cpp, which crash or hang in step 23."""

import re
import subprocess
from contextlib import contextmanager

PROGRAMS = ["loops", "loops_with_run", "loops_with_steps"]


def under_looptap(program, name, *settings, steps=40):
    """The command, with the built-in config."""
    settings = ("output_dir=.", "run_name=r", *settings)
    flags = [word for setting in settings for word in ("--set", setting)]
    return ["looptap", "run", *flags, "--", program, name, str(steps)]


@contextmanager
def running(box, command, **env):
    """It is killed if it outlives the block. Its errors go to the file errors.txt."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        (box / "errors.txt").open("w") as errors,
        subprocess.Popen(
            command, cwd=box.folder, env=box.env | env, text=True, stderr=errors, **pipes
        ) as job,
    ):
        try:
            yield job
        finally:
            job.kill()


def said(box):
    return (box / "errors.txt").read_text()


def planted(errors, word="planted"):
    return re.search(rf"{word}: (\S+)", errors)[1]
