"""On every loop, the report's figures agree with each other and with the loop's own clock."""

import pytest
from figures import check_figures
from mishaps import under_looptap

pytestmark = [pytest.mark.endurance, pytest.mark.unsanitized]

PARTS = 4  # so that the tests can run side by side
NO_REPORT = "callbacks.report.enabled=false"
# A mishap ends in a crash or a hang. test_mistakes.py and test_programs.py check the others.
ELSEWHERE = ("mishap_", "mistake_", "alike_", "program_")


@pytest.mark.parametrize("part", range(PARTS))
def test_the_loops_in_cpp(box, part):
    names = box.run("loops").stdout.split()
    for name in [each for each in names if not each.startswith(ELSEWHERE)][part::PARTS]:
        command = under_looptap("loops", name, NO_REPORT, f"run_name={name}", steps=24)
        check_figures(box, box.run(*command, STACK_KIB=256).stderr, name)
