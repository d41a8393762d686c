"""The GPU kit's checks on the stand-in, and what only the stand-in can count."""

import pytest
from checks import CHECKS, check_error_of_device
from harness import BUILD
from rig import Rig

pytestmark = pytest.mark.unsanitized

QUICK = {
    "a_nan_in_a_light_step_has_its_step",
    "a_job_that_replays_a_graph_is_unchanged_and_not_ended_as_hung",
    "a_leak_in_light_steps_has_its_line_and_the_free_memory",
    "the_driver_is_left_for_the_program_to_start",
    "the_search_for_a_plan_is_no_failure_and_no_peak",
}


@pytest.fixture
def rig(box):
    return Rig(box.folder, BUILD / "bin/looptap", BUILD / "bin", BUILD / "lib/libc10_stand_in.so")


@pytest.mark.parametrize(
    "name", [pytest.param(it, marks=() if it in QUICK else pytest.mark.endurance) for it in CHECKS]
)
def test_the_kit(rig, name):
    CHECKS[name](rig)


@pytest.mark.endurance
def test_an_error_at_any_call_reaches_the_program_as_it_would_alone(rig):
    rig.script("fails_at_each_call")
    files = list(rig.folder.glob("*/errors.txt"))
    assert len(files) == 29
    for file in files:
        check_error_of_device(file.read_text())


@pytest.mark.parametrize("linked", [False, True])
def test_a_light_step_copies_its_loss_and_waits_for_nothing(rig, linked):
    options = "wait=0", "gflops=2", "warmup=300", "steps=1300"
    alone = rig.train("wait=0", "gflops=2", "warmup=1", "steps=3", config=None)
    run = rig.train(*options, linked=linked)
    [(kernels, waits, _)] = alone["kinds"]
    assert waits == 0
    assert run["kinds"][0][:2] == [kernels + 1, 0]
    assert run["kinds"][0][2] > 850
    assert run["syncs"] < 0.02
    # What full steps add on the device is within `watch_budget`.
    assert run["busy_ms"] - (alone["busy_ms"] + 0.02) < 0.005 * alone["busy_ms"]
