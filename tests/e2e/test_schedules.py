"""Schedules pick the right steps, and the files hold exactly those."""

import itertools
import json
import random

import pytest
from harness import Trace, profiler

KEYS = ("skip_first", "wait", "warmup", "active", "repeat")


def shown(box, schedule, batches, *flags):
    return box.looptap("schedule", profiler(schedule), "--batches", batches, *flags).stdout.split()


@pytest.mark.parametrize(
    ("options", "resume_at", "actions", "saved_at"),
    [
        ((0, 0, 1, 4, 1), 0, "WAAAS---", [5]),
        ((1, 1, 1, 2, 2), 0, "--WAS-WAS--", [5, 9]),
        ((0, 1, 1, 3, 0), 0, "-WAAS-WS", [5, 8]),
        ((0, 1, 1, 3, 0), 0, "-WAAS-W", [5]),
        ((1, 0, 1, 2, 1), 3, "----WAS---", [7]),
    ],
)
def test_cyclic_follows_composer(box, options, resume_at, actions, saved_at):
    schedule = {"cyclic": dict(zip(KEYS, options, strict=True))}
    assert shown(box, schedule, len(actions), "--resume-at", resume_at) == [actions]
    box.train(profiler(schedule, epochs=1, batches=len(actions), resume_at=resume_at))
    assert set(box.windows()) == {f"ep0-ba{batch}-rank0.json" for batch in saved_at}


def tape(skip_first, wait, warmup, active, repeat):
    """The schedule as a stream of letters: no arithmetic on positions, unlike the real one."""
    yield from "-" * skip_first
    for _ in range(repeat) if repeat else itertools.count():
        yield from "-" * wait + "W" * warmup + "A" * (active - 1) + "S"
    yield from itertools.repeat("-")


def expected_files(options, per, epochs, batches, resume_at):
    files, warmups, letters = {}, [], tape(*options)
    for epoch in range(resume_at // batches, epochs):
        if per == "epoch":
            letters = tape(*options)
        window, last = [], (epoch + 1) * batches - 1
        for step in range(max(epoch * batches, resume_at), last + 1):
            letter = next(letters)
            if letter != "-":
                window.append((step, letter))
            if letter == "S" or (letter == "A" and step == last):
                files[f"ep{epoch}-ba{step + 1}-rank0.json"] = [s for s, _ in window]
                warmups += [s for s, kind in window if kind == "W"]
                window = []
    return files, warmups


@pytest.mark.parametrize("seed", range(120))
def test_files_hold_exactly_the_steps_of_an_independent_model(box, seed):
    pick = random.Random(seed)
    options = [pick.randint(0, 3) for _ in KEYS]
    options[3] += 1
    per = pick.choice(["epoch", "run"])
    shape = {"epochs": pick.randint(1, 3), "batches": pick.randint(1, 16)}
    shape["resume_at"] = pick.choice([0, pick.randrange(shape["epochs"] * shape["batches"])])
    schedule = {"cyclic": dict(zip(KEYS, options, strict=True), per=per)}
    box.train(profiler(schedule, known_length=pick.random() < 0.5, **shape))

    files, warmups = expected_files(options, per, **shape)
    assert box.windows() == files
    assert box.files() == sorted([*files, "node0.json"] if files else [])
    if files:
        merged = box.merged()
        assert merged.steps() == [step for steps in files.values() for step in steps]
        assert merged.warmup_steps() == warmups
        assert len(merged.find("work")) == len(merged.find("loss", "C")) == len(merged.steps())


@pytest.mark.parametrize("setting", ["if_exists=resume", "if_exists=overwrite"])
def test_resuming_counts_from_the_resumed_step_and_keeps_earlier_files(box, setting):
    config = profiler({"cyclic": {"skip_first": 3, "warmup": 1, "active": 2}})
    box.train(config)
    box.train(config, setting, "variables.resume_at=1000")
    assert box.windows() == {
        "ep0-ba6-rank0.json": [3, 4, 5],
        "ep0-ba1006-rank0.json": [1003, 1004, 1005],
    }
    assert Trace(box / "r/traces/ep0-ba1006-rank0.json").warmup_steps() == [1003]


@pytest.mark.parametrize(
    ("schedule", "epochs"),
    [
        ("always", ["AAAAAA", "AAAAAA"]),
        ({"always": {"save_every": 4}}, ["AAASAA", "ASAAAS"]),
        ({"cyclic": {"active": 2, "per": "run"}}, ["WAS---", "------"]),
        ({"steps": {"at": [9, "2-3", 4, "3 - 3"]}}, ["--AAS-", "---S--"]),
        ({"steps": {"at": [1, "7-8"], "warmup": 2}}, ["WS---W", "WAS---"]),
        ({"timed": {"every_seconds": 10, "active": 2}}, ["WAS--W", "AS--WA"]),
        ({"timed": {"every_seconds": 0, "skip_first": 2, "warmup": 0}}, ["--AAAS", "AAASAA"]),
    ],
)
def test_other_schedules(box, schedule, epochs):
    assert shown(box, schedule, 6, "--epochs", 2, "--step-seconds", 2) == epochs


@pytest.mark.usefixtures("simulated_time")
def test_timed_goes_by_the_loops_clock(box):
    schedule = {"timed": {"every_seconds": 0.018, "warmup": 0, "active": 1}}
    box.train(profiler(schedule, batches=30, sleep_ms=5))
    assert box.merged().steps() == list(range(0, 30, 4))
    box.train(profiler({"timed": {"warmup": 0, "active": 1}}), "run_name=rare")
    assert box.merged("rare").steps() == [0]


def test_a_window_that_is_open_at_the_end_of_the_run_is_saved(box):
    box.train(profiler(batches=3))
    assert box.windows() == {"ep0-ba3-rank0.json": [0, 1, 2]}
    assert box.merged().find("looptap_window", "M")[0]["args"]["reason"] == "run_end"


def test_handlers_and_callbacks_may_have_schedules_of_their_own(box):
    own = {"folder": "own", "schedule": {"steps": {"at": ["3-6"]}}}
    config = profiler(handlers=["json", {"json": own}])
    assert json.loads(box.looptap("schedule", config, "--batches", 8, "--json").stdout) == {
        "profiler": ["WAAAS---"],
        "json+1": ["---AAAS-"],
    }
    events = {
        "events": ["batch_start", "window_close", "fit_end"],
        "schedule": {"steps": {"at": 6}},
    }
    printed = box.train(config | {"callbacks": [{"event_log": events}]}).stdout
    assert box.windows() == {"ep0-ba5-rank0.json": [0, 1, 2, 3, 4]}
    assert box.windows("own") == {"ep0-ba7-rank0.json": [3, 4, 5, 6]}
    assert [line for line in printed.splitlines() if line.startswith("event")] == [
        "event batch_start 6",
        "event window_close 7",
        "event fit_end 8",
    ]
