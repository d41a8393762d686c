"""What `looptap report` finds. tests/interop has the page in a browser."""

import json

import pytest
from harness import DEMO, NEVER, profiler

pytestmark = pytest.mark.usefixtures("simulated_time")


def kinds(findings):
    return [finding["kind"] for finding in findings]


@pytest.mark.parametrize("schedule", ["always", NEVER])
def test_a_slow_loader_is_diagnosed_with_or_without_traces(box, schedule):
    box.train(profiler(schedule, batches=15, load_ms=40, sleep_ms=20))
    first = box.findings()[0]
    assert (first["kind"], first["share"]) == ("data_wait", pytest.approx(2 / 3, abs=0.02))
    assert box.run("looptap", "report", "r").stdout.startswith("- warning: waiting for data takes ")
    assert "data_wait" not in kinds(box.findings("r", "--set=checks.rules.data_wait.share=0.7"))


def test_an_even_run_has_only_its_hotspot(box):
    box.train(profiler("always", batches=20, sleep_ms=60))
    assert kinds(box.findings()) == ["hotspot"]
    box.run("looptap", "report", "r", "-o", "mine.html")
    assert (box / "mine.html").read_bytes() == (box / "r/report.html").read_bytes()


def test_a_stall_that_no_trace_has_is_named_too(box):
    box.train(profiler(batches=2000, stalls={"at700": 600}))
    first = box.findings()[0]
    assert (first["step"], "flight_recorder" in first["advice"]) == (700, True)
    assert first["severity"] == "warning"
    patient = box.findings("r", "--set=checks.rules.slow_step.lost_seconds=1")
    assert {finding["severity"] for finding in patient} == {"note"}


def test_two_runs_show_what_got_slower_or_faster(box):
    box.train(profiler("always", batches=10, sleep_ms=20), "run_name=before")
    box.train(profiler("always", batches=10, sleep_ms=60), "run_name=after")
    step, span = box.findings("before", "after")[:2]
    assert (step["kind"], step["ratio"]) == ("slower_step", pytest.approx(3, rel=0.01))
    assert (span["kind"], span["span"]) == ("slower_span", "inner")
    assert (box / "after/comparison.html").exists()
    assert kinds(box.findings("after", "before"))[:2] == ["faster_step", "faster_span"]


def test_a_run_that_gets_slower_is_diagnosed(box):
    same = {"steps": 10, "between_seconds": 0, "slowest_step": 0, "slowest_seconds": 0}
    lines = [same | {"first_step": 10 * i, "seconds": 1 + i // 20} for i in range(40)]
    box.write("r/steps.jsonl", "\n".join(map(json.dumps, lines)))
    assert [(f["kind"], f["ratio"]) for f in box.findings()[:-1]] == [("slowdown", 2)]
    assert "slowdown" not in kinds(box.findings("r", "--set=checks.rules.slowdown.factor=2.5"))


def test_one_stall_between_the_steps_of_a_short_run_is_no_slow_loader(box):
    times = {
        "first_step": 0,
        "steps": 40,
        "seconds": 3.04,
        "between_seconds": 3,
        "slowest_step": 23,
    }
    line = times | {"slowest_seconds": 3, "shares": {"data": 3, "forward": 0.04}}
    box.write("r/steps.jsonl", json.dumps(line))
    assert "data_wait" not in kinds(box.findings())


def test_drops_and_damaged_files_are_said_and_the_rest_is_read(box):
    box.train(profiler("always", [{"json": {"queue_size": "4KiB"}}], batches=2, spans=50_000))
    box.write("r/traces/cut.json", (box / "r/traces/node0.json").read_bytes()[:3000])
    with (box / "r/metrics.jsonl").open("a") as metrics:
        metrics.write('{"step": 2, "na')
    assert {"dropped", "unreadable"} <= set(kinds(box.findings()))


def test_a_folder_of_something_else_is_refused(box):
    assert "no run's folder" in box.run("looptap", "report", ".", status=1).stderr


def test_the_demo_writes_a_report_where_it_is_told(box):
    settings = ["variables.epochs=1", "callbacks.report.filename='{run_name}.html'"]
    box.run("fashion_mnist", DEMO, "run_name=r", *settings)
    assert "forward/" in (box / "runs/r.html").read_text()


@pytest.mark.parametrize(("batches", "spans"), [(5000, 100), (250_000, 1)])
@pytest.mark.endurance
def test_a_million_events_take_under_300_mb_and_give_a_page_under_10_mb(box, batches, spans):
    handler = {"json": {"when_full": "block", "merged_trace_filename": None}}
    box.train(profiler({"always": {"save_every": 0}}, [handler], batches=batches, spans=spans))
    assert box.peak_megabytes("looptap", "report", "r") < 300
    page = (box / "r/report.html").read_text()
    assert int(page.split('"events":')[1].split(",")[0]) >= 10**6
    assert len(page) < 10**7
