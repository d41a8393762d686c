"""Holds a report's figures against each other, and against the program's own clock."""

import json
import re

import pytest
from harness import json_lines

UNITS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1}
TIME = r"([\d.,]+) (ns|us|ms|s)\b"


def seconds(number, unit):
    return float(number.replace(",", "")) * UNITS[unit]


def check_figures(box, errors, run="r"):
    """`errors` is what the program has printed there. Returns the report's JSON."""
    facts = json.loads(box.run("looptap", "report", run, "--json").stdout)
    if facts["steps"] > 1:
        check_agreement(facts, box.run("looptap", "report", run).stdout)
        untimed = sum(line.get("first_steps", 0) for line in json_lines(box / run / "steps.jsonl"))
        has_turns = (box / run / "models.jsonl").exists()
        check_against_own_clock(facts, errors, untimed if "calls" in facts else 1, has_turns)
    return facts


def check_against_own_clock(facts, errors, untimed, has_turns):
    """Its two bounds are about two steps apart, and a busy machine moves both along."""
    clock = re.search(r"own clock: (\S+) (\S+) (\d+)", errors)
    if not clock or int(clock[3]) != facts["steps"]:
        return
    total = facts["step_seconds"] * (facts["steps"] - untimed)
    # The report leaves out each model's first step, the pause before it, and undecided calls.
    assert has_turns or untimed > 1 or total >= 0.9 * float(clock[1])
    assert total * (1 - facts["shares"]["looptap"]) <= 1.1 * float(clock[2])


def check_agreement(facts, text):
    step, shares = facts["step_seconds"], facts["shares"]
    assert sum(shares.values()) == pytest.approx(1)
    if "calls" in facts:
        calls = facts["calls"]
        assert calls["median_seconds"] <= calls["p95_seconds"] <= calls["p99_seconds"]
        assert calls["median_seconds"] <= 2.1 * step
        assert "A step takes" not in text
    else:
        (stated,) = re.findall(f"A step takes {TIME}", text)
        assert seconds(*stated) == pytest.approx(step, rel=0.01)
    (listed,) = re.findall(r"(?:The time|it) goes to: (.*)\.", text)
    for name, percent in re.findall(r"(\w+) (\d+)%", listed):
        assert int(percent) == pytest.approx(100 * shares[name], abs=0.51)
    for percent, *times in re.findall(rf"(\d+)% of a step \({TIME} of {TIME}\)", text):
        assert seconds(*times[2:]) == pytest.approx(step, rel=0.01)
        assert seconds(*times[:2]) == pytest.approx(step * shares["data"], rel=0.01)
        assert int(percent) == pytest.approx(100 * shares["data"], abs=0.51)
    for percent, name in re.findall(r"(\d+)% of the time goes to `(\w+)`", text):
        assert int(percent) == pytest.approx(100 * shares[name], abs=0.51)
    for percent in re.findall(r"takes (\d+)% of the loop's time", text):
        assert int(percent) <= 100 * shares["other"] + 0.51
    assert not re.search(r"\d% of a step(?! \()", text)
    for finding in facts["findings"]:
        assert (finding.get("step") or 0) <= facts["steps"], finding
