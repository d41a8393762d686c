"""What CUDA does, and a simple device would not: see tests/gpu/stand_in.cpp."""

import json
from contextlib import ExitStack

import pytest
from harness import BUILD, as_rank, wait_for
from mishaps import running
from scripts import line_of, observed, python

pytestmark = pytest.mark.unsanitized

WATCHDOG = "callbacks.black_box={hang_seconds: 0.5, end_on_hang: true}"


def command(case, *settings):
    return observed(python("on_device.py", BUILD / "lib/libstand_in_device.so", case), *settings)


def report(box):
    facts = json.loads(box.run("looptap", "report", "r", "--json").stdout)
    return facts | {"findings": {finding["kind"]: finding for finding in facts["findings"]}}


def test_a_device_with_a_full_queue_is_not_called_idle(box):
    box.run(*command("full_queue"))
    facts = report(box)
    assert facts["device"]["busy"] < 0.5
    assert "busy for anything from" in facts["not_seen"]["device_idle"]


def test_a_wait_for_the_programs_queue_is_no_cost_of_looptaps_and_no_slow_step(box):
    box.run(*command("never_waits"))
    facts = report(box)
    assert facts["shares"]["device_wait"] > facts["shares"]["looptap"]
    assert facts["findings"].get("slow_step", {"severity": "note"})["severity"] == "note"


def test_a_job_that_replays_a_graph_is_not_ended_as_hung(box):
    assert "Replays cannot be seen" in box.run(*command("replays", WATCHDOG)).stderr
    assert "hang" not in report(box)["findings"]


def test_the_stream_that_trains_is_timed_after_a_warm_up_on_another(box):
    box.run(*command("warms_up_on_a_side_stream"))
    assert report(box)["device"]["steps"] == 10


def test_waits_for_streams_events_and_masks_have_their_lines(box):
    box.run(*command("waits_in_other_ways"))
    for comment in ("for a stream", "for an event", "for a mask"):
        assert len(box.merged().find("device_wait " + line_of(comment, "on_device.py"))) >= 10


@pytest.mark.endurance
def test_a_wait_that_spins_in_an_evaluation_is_a_hang(box):
    box.run(*command("hangs_in_evaluation", WATCHDOG), status=124)
    assert report(box)["findings"]["hang"]["severity"] == "error"


def test_a_rank_that_waits_for_its_device_is_not_blamed(box):
    with ExitStack() as jobs:
        for rank in (0, 1):
            each = command("waits_for_a_rank", "callbacks.black_box={hang_seconds: 2}")
            ranks = {name: str(value) for name, value in as_rank(rank, 2).items()}
            jobs.enter_context(running(box, each, **ranks))
        wait_for(lambda: (box / "r/hang.json").exists() and (box / "r/hang.rank1.json").exists())
        hang = report(box)["findings"]["hang"]
    assert (hang["rank"], hang["waiting_ranks"]) == (1, [0])
    assert line_of("waits_for_a_rank", "on_device.py") in hang["text"]


@pytest.mark.endurance
def test_an_error_of_the_device_reaches_the_program_as_it_would_alone(box):
    box.run(*command("fails"))
    files = list(box.folder.glob("*/errors.txt"))
    assert len(files) == 29
    for file in files:
        errors = file.read_text()
        assert "RuntimeError: device-side assert triggered" in errors, errors
        assert "looptap.Error" not in errors
        assert "an event was destroyed" not in errors, errors
