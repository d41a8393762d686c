"""Several ranks, each a process."""

import contextlib
import time

import pytest
import torch
from harness import (
    FAULTY_SYSTEM,
    NEVER,
    UNTIL_STOPPED,
    Trace,
    as_rank,
    begin_ns,
    end_ns,
    free_port,
    profiler,
    wait_for,
)
from launching import EXAMPLE, torchrun, weights_of


def pids(trace):
    return sorted({span["pid"] for span in trace.find("event/batch")})


def test_two_ranks_under_torchrun_share_a_name_a_trace_and_their_weights(box):
    output = torchrun(box, nodes=1)
    assert len(weights_of(output)) == 2
    assert len(set(weights_of(output))) == 1
    (run,) = (box / "runs").iterdir()
    assert box.files(run / "traces") == ["ep0-ba30-rank0.json", "ep0-ba30-rank1.json", "node0.json"]
    trace = box.merged(run)
    assert (pids(trace), len(trace.find("allreduce"))) == ([0, 1], 40)
    assert sorted(path.name for path in run.glob("log*")) == ["log.rank1.txt", "log.txt"]


def test_a_resumed_job_restores_each_ranks_random_numbers(box):
    unbroken = torchrun(box, "run_name=whole")
    torchrun(box, "run_name=r", "variables.steps=50")
    assert "model" in torch.load(box / "runs/r/checkpoint_50.pt", weights_only=True)
    assert "model" not in torch.load(box / "runs/r/checkpoint_50.rank1.pt", weights_only=True)
    assert weights_of(torchrun(box, "run_name=r", "if_exists=resume")) == weights_of(unbroken)


KILLS_RANK_1_ONCE = """
if [ "$TORCHELASTIC_RESTART_COUNT$RANK" != 01 ]; then exec "$@"; fi
"$@" variables.slow_rank=1 variables.slow_ms=20 &
until [ -e runs/r/checkpoint_50.rank1.pt ] && [ -e runs/r/checkpoint_50.pt ]; do sleep 0.01; done
kill -9 $!
wait
exit 1
"""


def test_torchrun_restarts_a_killed_job_and_it_carries_on(box):
    wrapper = ["sh", box.write("wrapper.sh", KILLS_RANK_1_ONCE)]
    restarted = torchrun(box, "run_name=r", restarts=1, wrapper=wrapper)
    assert "resumed from" in (box / "runs/r/log.txt").read_text()
    assert weights_of(restarted)[-2:] == weights_of(torchrun(box, "run_name=whole"))


def test_a_delay_on_rank_1_is_what_the_report_names(box):
    torchrun(
        box, "run_name=r", "variables.slow_rank=1", "variables.slow_ms=200", "variables.steps=30"
    )
    (straggler,) = (f for f in box.findings("runs/r") if f["kind"] == "straggler")
    assert not box.findings("runs/r", "--select=straggler", "--set=checks.rules.straggler.share=1")
    assert (straggler["rank"], straggler["phase"]) == (1, "data")
    assert straggler["text"].startswith("the other ranks wait for rank 1")


def test_ranks_a_second_apart_and_with_clocks_5_s_apart_line_up_at_a_barrier(box):
    store = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "GLOO_SOCKET_IFNAME": "lo"}
    program = ["data_parallel", EXAMPLE, "run_name=r"]
    shifted = {"LD_PRELOAD": FAULTY_SYSTEM, "CLOCK_SHIFT": 5}
    with box.start({}, program, **as_rank(0, 2), **store) as first:
        time.sleep(1)
        box.run(*program, **as_rank(1, 2), **store, **shifted)
        assert first.wait() == 0
    trace = box.merged("runs/r")
    assert pids(trace) == [0, 1]
    (clock,) = (e["args"] for e in trace.find("looptap_clock", "M") if e["pid"] == 1)
    bound = clock["error_bound_ns"]
    assert abs(clock["offset_ns"] + 5e9) <= bound + 1e5 < 1e8
    barriers = [[span for span in trace.find("barrier") if span["pid"] == pid] for pid in (0, 1)]
    assert len(barriers[0]) == 2
    for pair in zip(*barriers, strict=True):
        assert max(map(begin_ns, pair)) <= min(map(end_ns, pair)) + bound


@contextlib.contextmanager
def two_ranks(box, config):
    with box.start(config, **as_rank(0, 2)) as first:
        wait_for((box / "r/control/rank0.json").exists)
        with box.start(config, **as_rank(1, 2)) as second:
            yield first, second


def test_a_capture_takes_the_same_steps_on_every_rank(box):
    with two_ranks(box, profiler(NEVER, **UNTIL_STOPPED | {"sleep_ms": 20})) as jobs:
        box.status()
        traces = [Trace(box / path) for path in box.ctl("capture", "--steps", 3).stdout.split()]
        for job in jobs:
            box.stop(job)
    assert [pids(trace) for trace in traces] == [[0], [1]]
    assert traces[0].steps() == traces[1].steps()
    assert len(traces[0].steps()) == 3
    assert "not aligned" in traces[1].find("looptap_clock", "M")[0]["args"]["source"]


def test_a_dead_rank_gives_a_partial_trace_and_a_warning(box):
    config = profiler({"cyclic": {"skip_first": 300, "warmup": 0, "active": 2}}, **UNTIL_STOPPED)
    with two_ranks(box, config) as (first, second):
        box.status()
        second.kill()
        second.wait()
        wait_for((box / "r/traces/node0.json").exists)
        assert "may lack windows of local rank 1" in box.stop(first)[1]
    assert 0 in pids(box.merged())
    assert "rank 1 is dead" in box.run("looptap", "merge", "r", "-o", "all.json").stderr


def test_only_rank_0_speaks_and_tracks_unless_ranks_says_otherwise(box):
    handlers = ["summary", {"json": {"ranks": [1], "merged_trace_filename": None}}]
    config = profiler(handlers=handlers) | {"callbacks": ["tensorboard", "sheet"]}
    results = [box.train(config, **as_rank(rank, 2)) for rank in (0, 1)]
    assert ("event/batch" in results[0].stderr, results[1].stderr) == (True, "")
    assert box.files() == ["ep0-ba5-rank1.json"]
    assert len(list((box / "r").rglob("events.out.tfevents.*"))) == 1
    assert len((box / "runs.csv").read_text().splitlines()) == 2


def test_a_name_that_two_ranks_would_both_write_is_refused(box):
    config = profiler(handlers=[{"json": {"filename": "ba{batch}.json"}}])
    assert "needs {rank}" in box.train(config, status=2, **as_rank(0, 2)).stderr


TORCHRUN = as_rank(5, 8) | {"LOCAL_RANK": 1, "LOCAL_WORLD_SIZE": 2, "GROUP_RANK": 2}
SLURM = {
    "SLURM_JOB_ID": 77,
    "SLURM_STEP_ID": 0,
    "SLURM_STEP_NUM_TASKS": 11,
    "SLURM_PROCID": 9,
    "SLURM_LOCALID": 1,
    "SLURM_NODEID": 2,
    "SLURM_STEP_TASKS_PER_NODE": "4(x2),3",
}
MPI = {
    "OMPI_COMM_WORLD_RANK": 3,
    "OMPI_COMM_WORLD_SIZE": 4,
    "OMPI_COMM_WORLD_LOCAL_RANK": 1,
    "OMPI_COMM_WORLD_LOCAL_SIZE": 2,
    "PMIX_NAMESPACE": "prterun@1",
}


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        (TORCHRUN | {"TORCHELASTIC_RUN_ID": "a/b"}, "torchrun-a-b: 5 of 8, 1 of 2 on node 2"),
        (SLURM, "slurm-77-0: 9 of 11, 1 of 3 on node 2"),
        (SLURM | TORCHRUN, "slurm-77-0: 5 of 8, 1 of 2 on node 2"),
        (MPI, "mpi-prterun-1: 3 of 4, 1 of 2 on node 1"),
        ({"SLURM_JOB_ID": 77, "SLURM_NTASKS": 4, "SLURM_PROCID": 0}, ": 0 of 1, 0 of 1 on node 0"),
        (TORCHRUN, "set 'run_name'"),
        (as_rank(2, 2), "which cannot be"),
        (as_rank("x", 2), "RANK must be a whole number"),
    ],
)
def test_each_launchers_variables(box, variables, expected):
    config = profiler(special_step=0, special="ranks")
    result = box.train(config, "run_name=null", status=0 if " of " in expected else 2, **variables)
    assert expected in result.stdout + result.stderr
