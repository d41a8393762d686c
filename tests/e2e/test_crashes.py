"""What a job that dies leaves behind."""

import json
import random
import resource
import shutil
import signal
import subprocess
import time

import pytest
from harness import (
    BUILD,
    FAULTY_SYSTEM,
    NEVER,
    UNTIL_STOPPED,
    Trace,
    json_lines,
    profiler,
    wait_for,
)
from mishaps import PROGRAMS, planted, running, said, under_looptap

# The sanitizers have handlers of their own for these signals.
pytestmark = pytest.mark.unsanitized
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

DEATHS = {
    "null_pointer": (signal.SIGSEGV, "SIGSEGV, a null pointer"),
    "stack_overflow": (signal.SIGSEGV, "SIGSEGV, a stack overflow"),
    "abort": (signal.SIGABRT, "which calls `abort`: SIGABRT"),
    "uncaught": (signal.SIGABRT, "uncaught c10::Error: mat1 and mat2 shapes cannot be multiplied"),
    "loader_crashes": (signal.SIGSEGV, ", on thread "),
    "term": (signal.SIGTERM, "was ended by SIGTERM in step 23"),
    "kill": (signal.SIGKILL, "the job was killed in step 23 (forward)"),
}


def report_of(box):
    return json.loads(box.run("looptap", "report", "r", "--json").stdout)


def flight_trace(box):
    (path,) = (box / "r/flight").glob("*-crash-*")
    return Trace(path)


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize("death", DEATHS)
def test_the_first_finding_has_the_step_and_the_place(box, program, death):
    number, words = DEATHS[death]
    result = box.run(*under_looptap(program, f"mishap_{death}"), status=-number)
    assert result.stdout == box.run("loops", f"mishap_{death}", 40, status=-number).stdout
    report = report_of(box)
    crash = report["findings"][0]
    assert (crash["kind"], crash["step"]) == ("crash", 23)
    assert words in crash["text"]
    assert [f["kind"] for f in report["findings"]].count("crash") == 1
    assert "dead" not in [f["kind"] for f in report["findings"]]
    if death == "stack_overflow":
        assert crash["function"].endswith("descend")
    elif death != "kill":
        assert crash["line"] == planted(result.stderr)
    assert report["steps"] in (23, 24)  # a run that closes also counts the step that it left
    losses = [float(line.split()[2]) for line in result.stdout.splitlines()]
    assert flight_trace(box).series("loss", "value")[:22] == losses[:22]


@pytest.mark.parametrize(
    ("name", "status", "last_line"),
    [("own_handler", 42, "22 loss"), ("chained_handler", -signal.SIGSEGV, "reported")],
)
def test_the_programs_own_handler_runs_once_and_decides_the_status(box, name, status, last_line):
    result = box.run(*under_looptap("loops", f"mishap_{name}"), status=status)
    assert result.stdout == box.run("loops", f"mishap_{name}", 40, status=status).stdout
    assert result.stdout.splitlines()[-1].startswith(last_line)
    assert box.findings()[0]["line"] == planted(result.stderr)


def test_a_signal_that_the_program_handles_is_no_crash(box):
    assert box.run(*under_looptap("loops", "mishap_handles_term")).stdout.count("handled") == 1
    assert "crash" not in [f["kind"] for f in box.findings()]
    assert not list((box / "r/control").glob("*.flight*"))


def test_a_rebuilt_program_gives_no_wrong_line_and_an_earlier_report_keeps_the_right_one(box):
    program = shutil.copy(BUILD / "bin/loops", box / "trainer")
    result = box.run(*under_looptap(program, "mishap_null_pointer"), status=-signal.SIGSEGV)
    shutil.copytree(box / "r", box / "unread")
    assert box.findings()[0]["line"] == planted(result.stderr)
    shutil.copy(BUILD / "bin/loops_with_steps", program)
    assert box.findings()[0]["line"] == planted(result.stderr)
    crash = box.findings("unread")[0]
    assert (crash["step"], crash["line"]) == (23, "")
    assert "has been rebuilt" in crash["advice"]
    assert len(box.files("r/flight")) == 1


def test_ctrl_c_closes_the_run_and_keeps_the_open_window_and_the_metrics(box):
    schedule = "profiler.prof_schedule={always: {save_every: 0}}"
    with running(box, under_looptap("loops", "simulator", schedule, steps=10**8)) as job:
        box.status()
        job.send_signal(signal.SIGINT)
        job.communicate(timeout=120)
    assert job.returncode == -signal.SIGINT
    crash = box.findings()[0]
    assert "was ended by Ctrl-C" in crash["text"]
    assert crash["text"].split(",")[0] in said(box)
    steps = box.merged().steps()
    assert steps == list(range(len(steps)))
    assert len(steps) >= crash["step"]
    assert len(json_lines(box / "r/metrics.jsonl")) >= crash["step"]


def test_ctrl_c_ends_a_job_that_is_stuck_and_says_where(box):
    with running(box, under_looptap("loops", "mishap_waits")) as job:
        wait_for(lambda: "planted" in said(box) and "waiting" in box.ctl("stacks").stdout)
        job.send_signal(signal.SIGINT)
        assert job.wait(timeout=120) == -signal.SIGINT
    crash = box.findings()[0]
    assert (crash["step"], crash["line"]) == (23, planted(said(box)))


def flying(handler="flight_recorder", **variables):
    return profiler(NEVER, [handler], **variables)


def test_the_flight_recorder_alone_survives_sigkill(box):
    config = flying({"flight_recorder": {"steps": 5}}, batches=99, special_step=30, special="kill")
    box.train(config, status=-signal.SIGKILL)
    crash = box.findings()[0]
    assert crash["text"] == "the job was killed in step 30, inside `last words`"
    assert "black_box" in crash["advice"]
    trace = flight_trace(box)
    assert trace.steps() == list(range(25, 30))
    assert len(trace.find("work")) == 6
    assert len(trace.find("last words")) == len(trace.find("event/unfinished_batch")) == 1
    assert trace.series("loss", "value")[-1] == 1 / 31


def test_a_resumed_job_keeps_the_crash_of_the_attempt_before(box):
    config = flying(batches=40, special_step=30, special="abort") | {"callbacks": ["black_box"]}
    box.train(config, status=-signal.SIGABRT)
    box.train(config, "if_exists=resume", "variables.resume_at=31")
    assert flight_trace(box).steps() == list(range(30))
    assert box.findings()[0]["text"].startswith("in an earlier attempt, the job crashed in step 30")
    box.train(config, "if_exists=overwrite", "variables.special_step=-1")
    assert "crash" not in [f["kind"] for f in box.findings()]


def test_a_forked_child_does_not_write_to_the_parents_file(box):
    config = flying(batches=10**9, sleep_ms=1, special_step=3, special="fork")
    with box.start(config) as job:
        wait_for(lambda: (box / "r/control/rank0.json").exists())
        wait_for(lambda: "step 3," in box.ctl("status").stdout)
        time.sleep(0.5)  # the child runs on, and the parent waits for it
        with open(f"/proc/{job.pid}/task/{job.pid}/children") as file:
            children = wait_for(lambda: (file.seek(0), file.read().split())[1])
        job.kill()
        subprocess.run(["kill", "-9", *children], check=True)
    assert box.findings()[0]["step"] == 3


def test_on_a_network_file_system_nothing_is_mapped_and_a_copy_is_kept(box):
    faults = {"LD_PRELOAD": FAULTY_SYSTEM, "ON_NFS": 1}
    with box.start(flying(**UNTIL_STOPPED), **faults) as job:
        box.status()
        with open(f"/proc/{job.pid}/maps") as maps:
            assert str(box.folder) not in maps.read()
        first = (box / "r/control/rank0.flight").stat().st_size
        wait_for(lambda: (box / "r/control/rank0.flight").stat().st_size > first)
    crash = box.findings()[0]
    assert "was last seen" in crash["text"]
    assert flight_trace(box).steps()[-1] >= crash["step"] - 1

    config = flying(batches=40, special_step=30, special="abort") | {"callbacks": ["black_box"]}
    box.train(config, "if_exists=overwrite", status=-signal.SIGABRT, **faults)
    assert box.findings()[0]["text"].startswith("the job crashed in step 30, inside `last words`")


def test_the_file_has_all_its_blocks_before_the_first_step(box):
    with box.start(flying(special_step=0, special="wait")) as job:
        assert job.stdout.readline() == "waiting\n"
        about = (box / "r/control/rank0.flight").stat()
        assert about.st_blocks * 512 >= about.st_size > 4 << 20


def test_a_damaged_file_is_named_and_the_rest_is_reported(box):
    box.train(flying(special_step=5, special="kill"), status=-signal.SIGKILL)
    file = box / "r/control/rank0.flight"
    file.write_bytes(file.read_bytes()[:5000])
    findings = {f["kind"]: f["text"] for f in box.findings()}
    assert findings.keys() == {"dead", "unreadable"}
    assert "rank0.flight: it is damaged" in findings["unreadable"]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.endurance
def test_kills_at_random_moments_never_leave_a_file_that_is_misread(box, seed):
    """Each step of this loop has 3 `work` spans, and logs a loss that gives away its number."""
    chance = random.Random(seed)
    for kill in range(50):
        name = f"r{kill}"
        config = flying(batches=10**9, spans=3, passing_threads=kill % 5 == 0)
        with box.start(config, name=name):
            wait_for(lambda name=name: (box / name / "control/rank0.json").exists())
            time.sleep(chance.uniform(0, 0.06))
        findings = box.findings(name)
        crash = findings[0]
        assert crash["kind"] == "crash"
        assert "unreadable" not in [f["kind"] for f in findings]
        assert crash["spans"] in ([], ["work"], ["work", "inner"])
        (path,) = (box / name / "flight").glob("*-crash-*")
        trace = Trace(path)
        steps = trace.steps()
        end = steps[-1] + 1 if steps else 0
        assert steps == list(range(end - len(steps), end))
        assert end - crash["step"] in (0, 1)
        assert min(end, 50) <= len(steps) <= 51
        assert 0 <= len(trace.find("work")) - 3 * len(steps) <= 3
        losses = trace.series("loss", "value")
        assert losses[: len(steps)] == [1 / (step + 1) for step in steps]
        shutil.rmtree(box / name)
