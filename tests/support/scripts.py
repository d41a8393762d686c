"""Runs the Python scripts of tests/scripts, with the Python that runs the tests."""

import re
import sys
from collections import Counter

from harness import ROOT, json_lines

SCRIPTS = ROOT / "tests/scripts"


def python(script, *arguments):
    return [sys.executable, SCRIPTS / script, *map(str, arguments)]


def observed(command, *settings, looptap="looptap"):
    """The command, under the built-in config, as the run "r"."""
    settings = ("output_dir=.", "run_name=r", *settings)
    return [
        looptap,
        "run",
        *(word for each in settings for word in ("--set", each)),
        "--",
        *command,
    ]


def line_of(comment, script="mishaps.py"):
    lines = (SCRIPTS / script).read_text().splitlines()
    ends = [line.split("  # ")[1:2] for line in lines]
    return f"{script}:{ends.index([comment]) + 1}"


def logged_losses(run_folder, rank=""):
    lines = json_lines(run_folder / f"metrics{rank}.jsonl")
    return sorted((e["step"], e["name"], e["value"]) for e in lines if e["name"].startswith("loss"))


def printed_losses(output):
    rows = [line.split() for line in output.splitlines() if re.match(r"\d+ loss", line)]
    return sorted((int(step), name, float(value)) for step, name, value in rows)


def calls_in_a_step(trace, index=3):
    """Of one rank."""
    step = trace.find("event/batch")[index]
    spans = [span for span in trace.of_phase("X") if span["pid"] == step["pid"]]
    return Counter(span["name"] for span in spans if 0 < span["ts"] - step["ts"] < step["dur"])


def check_compiled(box, backend, ways):
    def counts(what, output):
        return list(map(int, re.findall(rf"{what} (\d+)", output)))

    command = python("compiled.py", backend, *ways)
    alone = box.run(*command)
    under = box.run(*observed(command, "profiler.prof_schedule=always"))
    assert logged_losses(box / "r") == printed_losses(under.stdout) == printed_losses(alone.stdout)
    assert counts("graphs", under.stdout) == counts("graphs", alone.stdout)
    breaks = list(zip(counts("breaks", under.stdout), counts("breaks", alone.stdout), strict=True))
    assert len(breaks) == len(ways)
    assert all(ours <= theirs for ours, theirs in breaks)
    assert "_looptap" not in under.stderr
