"""Runs the Python scripts of tests/scripts, with the Python that runs the tests."""

import sys

from harness import ROOT, json_lines

SCRIPTS = ROOT / "tests/scripts"


def python(script, *arguments):
    return [sys.executable, SCRIPTS / script, *map(str, arguments)]


def observed(command, *settings, looptap="looptap"):
    """The command, under the built-in config, as the run "r"."""
    settings = ("output_dir=.", "run_name=r", *settings)
    return [looptap, "run", *(word for each in settings for word in ("--set", each)), "--", *command]


def line_of(comment, script="mishaps.py"):
    lines = (SCRIPTS / script).read_text().splitlines()
    ends = [line.split("  # ")[1:2] for line in lines]
    return f"{script}:{ends.index([comment]) + 1}"


def logged_losses(run_folder, rank=""):
    lines = json_lines(run_folder / f"metrics{rank}.jsonl")
    return sorted((e["step"], e["name"], e["value"]) for e in lines if e["name"].startswith("loss"))


def printed_losses(output):
    rows = [line.split() for line in output.splitlines() if " loss" in line]
    return sorted((int(step), name, float(value)) for step, name, value in rows)
