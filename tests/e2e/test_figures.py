"""On every loop, the report's figures agree with each other and with the loop's own clock."""

import re
import subprocess

import pytest
from figures import check_figures
from harness import BUILD
from mishaps import under_looptap
from scripts import SCRIPTS, observed, python

pytestmark = [pytest.mark.endurance, pytest.mark.unsanitized]

PARTS = 4  # so that the tests can run side by side
STEPS = 24
NO_REPORT = "callbacks.report.enabled=false"


@pytest.mark.parametrize("part", range(PARTS))
def test_the_loops_in_cpp(box, part):
    names = subprocess.check_output(BUILD / "bin/loops", text=True).split()
    # A mishap ends its loop by a crash or a hang.
    for name in [each for each in names if not each.startswith("mishap_")][part::PARTS]:
        command = under_looptap("loops", name, NO_REPORT, f"run_name={name}", steps=STEPS)
        check_figures(box, box.run(*command).stderr, name)


@pytest.mark.parametrize("script", ["mistakes", "look_alikes", "programs"])
def test_the_loops_in_python(box, script):
    names = re.findall(r"@case\ndef (\w+)", (SCRIPTS / f"{script}.py").read_text())
    steps = 120 if script == "programs" else STEPS
    names = [each for each in names if each != "longer_episodes"]  # it has a test of its own
    box.run(*observed(python("apart.py", script, *(f"{each}:{steps}" for each in names)), NO_REPORT))
    for name in names:
        check_figures(box, (box / name / "errors.txt").read_text(), f"{name}/r")
