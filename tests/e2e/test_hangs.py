"""Finding where a job is stuck, and leaving alone one that is not."""

import json
import signal
import time

import pytest
from harness import NEVER, ROOT, UNTIL_STOPPED, Trace, as_rank, free_port, profiler, wait_for
from launching import EXAMPLE
from mishaps import PROGRAMS, planted, running, said, under_looptap

IMPATIENT = "callbacks.black_box.hang_seconds=1"
pytestmark = pytest.mark.unsanitized


def hang_of(box, run="r", rank=""):
    """Waits for the finding. A busy machine may have caused a pause before the real hang."""
    wait_for(lambda: (box / run / f"hang{rank}.json").exists())

    def finding():
        first = box.findings(run)[:1]
        return first and first[0]["kind"] == "hang" and first[0]["step"] == 23 and first[0]

    return wait_for(finding)


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_deadlock_is_located_while_it_hangs(box, program):
    with running(box, under_looptap(program, "mishap_deadlock", IMPATIENT)):
        hang = hang_of(box)
        stacks = box.ctl("stacks").stdout
    assert hang["line"] == planted(said(box))
    assert hang["text"].startswith("the job hung in step 23 (forward)")
    assert "(logger) holds" in hang["advice"]
    assert planted(said(box), "other") in hang["advice"]
    assert "so they are deadlocked" in hang["advice"]
    for text in (stacks, said(box).split("no step has ended")[-1]):
        assert f"({planted(said(box))})" in text
        assert f"({planted(said(box), 'other')})" in text
        assert text.count("waiting for a mutex that thread") == 2
    assert Trace(box / "r/flight/step23-hang-rank0.json").steps() == list(range(23))
    assert [f["kind"] for f in box.findings() if f["kind"] in ("hang", "crash", "dead")] == ["hang"]


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_loader_that_waits_for_ever_is_located(box, program):
    with running(box, under_looptap(program, "mishap_loader_waits", IMPATIENT)):
        hang = hang_of(box)
    assert "between steps 22 and 23" in hang["text"]
    assert "torch::data::" in hang["text"]
    assert planted(said(box)) in hang["advice"]


def test_a_loop_that_spins_is_located_and_can_be_ended(box):
    ends = "callbacks.black_box.end_on_hang=true"
    settings = ("callbacks.black_box.hang_seconds=3", ends)
    box.run(*under_looptap("loops", "mishap_spins", *settings), status=124)
    hang = box.findings()[0]
    assert hang["text"].startswith("the job was ended by the watchdog")
    assert (hang["kind"], hang["function"]) == ("hang", "loops::simulate")


def test_a_job_that_goes_on_has_had_a_slow_step_and_its_sleep_is_not_cut_short(box):
    result = box.run(*under_looptap("loops", "mishap_sleeps", IMPATIENT))
    assert result.stdout == box.run("loops", "mishap_sleeps", 40).stdout
    assert result.stderr.count("the job is in step 23") == 1
    findings = {f["kind"]: f for f in reversed(box.findings())}
    assert "hang" not in findings
    assert findings["slow_step"]["step"] == 23
    assert planted(result.stderr) in findings["slow_step"]["advice"]


@pytest.mark.parametrize("name", ["only_evaluates", "only_saves"])
def test_evaluating_and_saving_are_no_hang(box, name):
    result = box.run(
        *under_looptap("loops", f"mishap_{name}", "callbacks.black_box.hang_seconds=2")
    )
    assert "no step has ended" not in result.stderr


def watched(options, **variables):
    return profiler(NEVER, ["flight_recorder"], **variables) | {
        "callbacks": [{"black_box": options}]
    }


def test_a_marked_evaluation_may_wait_long(box):
    result = box.train(watched({"hang_seconds": 1}, special_step=3, special="evaluate"))
    assert "no step has ended" not in result.stderr


@pytest.mark.parametrize(("factor", "hangs"), [(1, True), (100, False)])
def test_the_limit_follows_the_runs_own_pace(box, factor, hangs):
    options = {"hang_seconds": 0.5, "hang_factor": factor}
    result = box.train(watched(options, batches=5, sleep_ms=200, stalls={"at4": 3000}))
    assert ("no step has ended" in result.stderr) == hangs


def test_a_stopped_process_is_no_hang(box):
    with box.start(watched({"hang_seconds": 2}, **UNTIL_STOPPED)) as job:
        box.status()
        time.sleep(0.6)
        job.send_signal(signal.SIGSTOP)
        time.sleep(3)
        job.send_signal(signal.SIGCONT)
        time.sleep(0.6)
        assert "no step has ended" not in box.stop(job)[1]


def test_status_flight_and_stacks_name_the_open_span(box):
    with box.start(watched({}, special_step=3, special="wait")) as job:
        assert job.stdout.readline() == "waiting\n"
        (status,) = json.loads(box.ctl("status", "--json").stdout)
        assert status["open_spans"] == [{"thread": "scripted_loop", "spans": ["waiting"]}]
        trace = Trace(box / box.ctl("flight").stdout.strip())
        assert (trace.steps(), len(trace.find("waiting"))) == ([0, 1, 2], 1)
        stacks = box.ctl("stacks").stdout
        assert stacks.startswith("the job is in step 3\nthe loop's thread")
        assert "inside `waiting`" in stacks
        assert "`main`" in stacks
        wait_for(lambda: ", inside waiting" in box.ctl("status").stdout)
        job.communicate("\n")


def test_without_the_watchdog_a_report_still_leads_with_the_silence(box):
    with box.start(profiler(NEVER, special_step=3, special="wait")) as job:
        assert job.stdout.readline() == "waiting\n"
        time.sleep(10)
        assert "outside every span and phase" in box.ctl("status").stdout
        first = box.findings()[0]
    assert (first["kind"], first["step"], "black_box" in first["advice"]) == ("hang", 3, True)


def test_callbacks_hear_of_a_hang_once_the_job_goes_on(box):
    config = watched({"hang_seconds": 0.5}, stalls={"at4": 3000})
    config["callbacks"].append("event_log")
    assert "hang" in box.train(config).stdout.split()


def test_the_rank_that_never_reached_the_collective_is_named(box):
    launcher = [
        ROOT / ".dev/env/bin/torchrun",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
        "--nproc-per-node=2",
    ]
    stuck = ["variables.slow_rank=1", "variables.slow_from=23", "variables.slow_ms=600000"]
    program = ["--no-python", "data_parallel", EXAMPLE, "run_name=r", *stuck]
    watchdog = "callbacks=[{black_box: {hang_seconds: 1}}]"
    with running(box, [*launcher, *program, watchdog], GLOO_SOCKET_IFNAME="lo") as job:
        try:
            hang = wait_for(lambda: (f := hang_of(box, "runs/r", ".rank1"))["waiting_ranks"] and f)
            stacks = box.ctl("stacks", run="runs/r").stdout
        finally:
            job.terminate()  # which torchrun passes on to its ranks
            job.wait()
    assert (hang["rank"], hang["waiting_ranks"]) == (1, [0])
    assert hang["text"].startswith("rank 1 never reached the collective: it hung between steps 22")
    assert "holds up rank 0, in step 23 (collective_wait), inside `allreduce`" in hang["text"]
    assert "looptap::" not in hang["text"]
    assert "rank 0 is in step 23" in stacks
    assert "rank 1 is between steps 22 and 23" in stacks


def test_rare_stalls_are_of_the_rank_that_has_them_and_not_of_one_that_waits(box):
    launcher = [ROOT / ".dev/env/bin/torchrun", "--master-addr=127.0.0.1", "--nproc-per-node=2"]
    slow = [f"variables.{each}" for each in ("slow_rank=1", "slow_every=40", "slow_ms=300")]
    program = ["data_parallel", EXAMPLE, "run_name=r", "variables.steps=1000000", *slow]
    command = [*launcher, f"--master-port={free_port()}", "--no-python", *program]

    def repeated_stalls():
        report = json.loads(box.run("looptap", "report", "runs/r", "--json").stdout)
        return [f for f in report["findings"] if f["kind"] == "slow_step" and "count" in f]

    with running(box, [*command, "callbacks=[black_box]"], GLOO_SOCKET_IFNAME="lo") as job:
        try:
            wait_for(lambda: (box / "runs/r/stalls.rank1.jsonl").exists())
            stall = wait_for(repeated_stalls)[0]
        finally:
            job.terminate()
            job.wait()
    assert (stall["rank"], stall["step"] % 40) == (1, 0)
    assert "steps stalled on rank 1 in " in stall["text"]


def test_a_rank_that_waits_while_another_evaluates_does_not_hang(box):
    options = {"hang_seconds": 3}
    waits = watched(options, sleep_ms=300, special_step=2, special="wait")
    evaluates = watched(options, special_step=2, special="evaluate_in_steps")
    with box.start(evaluates, **as_rank(0, 2)) as first:
        wait_for(lambda: (box / "r/control/busy").exists())
        with box.start(waits, **as_rank(1, 2)) as second:
            assert second.stdout.readline() == "waiting\n"
            time.sleep(5)
            assert not (box / "r/hang.rank1.json").exists()
            first.kill()
            wait_for(lambda: (box / "r/hang.rank1.json").exists())


def held(box, *settings):
    saving = "callbacks=[black_box, {checkpoint: {every: 10, save_on_sigterm: true}}]"
    return running(box, under_looptap("loops", "mishap_waits", saving, *settings))


def test_a_second_sigterm_ends_a_job_that_cannot_finish_its_step(box):
    with held(box) as job:
        wait_for(lambda: "planted" in said(box))
        job.terminate()
        time.sleep(1.5)
        assert job.poll() is None
        wait_for(lambda: job.terminate() or job.poll())
    assert job.returncode == -signal.SIGTERM
    assert box.findings()[0]["text"].startswith("the job was ended by SIGTERM in step 23")


def test_so_does_the_deadline(box):
    with held(box, "callbacks.checkpoint.sigterm_deadline_seconds=0.5") as job:
        wait_for(lambda: "planted" in said(box))
        job.terminate()
        assert job.wait(timeout=120) == -signal.SIGTERM
    assert "without a checkpoint" in said(box)
