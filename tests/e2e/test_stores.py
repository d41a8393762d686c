"""Artifact stores. tests/interop has S3."""

import json
import shutil

import pytest
from harness import EACH_STEP, UNTIL_STOPPED, Trace, as_rank, profiler, wait_for

FOLDER = {"stores": [{"folder": {"root": "copies"}}]}


@pytest.mark.unsanitized
def test_traces_dumps_and_checkpoints_are_copied_under_their_artifact_names(box):
    config = profiler() | FOLDER | {"debugging": {"forward_hooks": ["dump"]}}
    box.train(
        config | {"callbacks": [{"checkpoint": {"every": 20}}]}, program=["scenarios", "resumable"]
    )
    copies = box.files("copies")
    assert {
        "r/checkpoint_20.pt",
        "r/traces/ep0-ba5-rank0.json",
        "r/traces/merged_trace.json",
    } < set(copies)
    assert any(name.endswith(".npz") for name in copies)
    for name in copies:
        assert (box / "copies" / name).read_bytes() == (
            box / name.replace("merged_trace", "node0")
        ).read_bytes()


def test_nodes_keep_their_merged_traces_apart(box):
    for node in range(2):
        box.train(profiler() | FOLDER, RANK=node, WORLD_SIZE=2, LOCAL_RANK=0, LOCAL_WORLD_SIZE=1)
    for node in range(2):
        trace = Trace(box / f"copies/r/traces/merged_trace.node{node}.json")
        assert {span["pid"] for span in trace.find("event/batch")} == {node}


def test_retention_waits_for_a_store_that_is_down(box):
    handler = {"json": {"num_traces_to_keep": 1, "merged_trace_filename": None}}
    schedule = {"cyclic": {"warmup": 0, "active": 1, "repeat": 6}}
    config = profiler(schedule, [handler], **UNTIL_STOPPED) | {
        "stores": [{"flaky_store": {"up_when": "up"}}]
    }
    with box.start(config) as job:
        wait_for((box / "r/traces/ep0-ba6-rank0.json").exists)
        assert len(box.windows()) == 6
        box.write("up", "")
        assert "it will try again" in box.stop(job)[1]
    assert (len(box.windows()), len(box.windows("stored/r/traces"))) == (1, 6)


@pytest.mark.parametrize("options", [{"up_when": "never"}, {"refuses": "-ba"}])
def test_what_could_not_be_stored_stays_and_is_said(box, options):
    handler = {"json": {"num_traces_to_keep": 0, "merged_trace_filename": None}}
    config = profiler(EACH_STEP, [handler], batches=3) | {"stores": [{"flaky_store": options}]}
    assert "did not store 3 files" in box.train(config, "close_timeout_seconds=2").stderr
    assert len(box.windows()) == 3


@pytest.mark.parametrize("name", ["../out.json", "a/../../out.json", "s3://bucket/../out.json"])
def test_a_name_cannot_leave_the_root(box, name):
    config = profiler(handlers=[{"json": {"artifact_name": name}}]) | FOLDER
    assert "leads out of the store's root" in box.errors(config)


def test_other_contents_under_the_same_name_are_not_replaced(box):
    earlier = box.write("copies/r/traces/ep0-ba5-rank0.json", "earlier")
    assert "exists, with other contents" in box.train(profiler() | FOLDER).stderr
    assert earlier.read_text() == "earlier"


def attempt(stores, keep=-1, **variables):
    handler = {"json": {"num_traces_to_keep": keep, "merged_trace_filename": None}}
    config = profiler(EACH_STEP, [handler], **{"batches": 3} | variables)
    return config | {"stores": stores, "if_exists": "resume", "close_timeout_seconds": 60}


def strand(box, config, **env):
    """Kills the job while its loop hangs in step 3, once it has announced three traces."""
    config["variables"] |= {"batches": 4, "special_step": 3, "special": "wait"}
    record = box / f"r/control/uploads.rank{env.get('RANK', 0)}.jsonl"
    with box.start(config, **env):
        wait_for(lambda: record.exists() and "ba3-" in record.read_text())


def traces(*steps, rank=0):
    return [f"r/traces/ep0-ba{step}-rank{rank}.json" for step in steps]


FLAKY = {"flaky_store": {"up_when": "up"}}


@pytest.mark.parametrize("ranks_later", [1, 2])
def test_a_later_attempt_uploads_what_a_kill_stranded_on_each_rank(box, ranks_later):
    for rank in range(2):
        strand(box, attempt([FLAKY]), **as_rank(rank, 2))
    box.write("up", "")
    (box / "moved").mkdir()
    shutil.move(box / "r", box / "moved")
    for rank in range(ranks_later):
        box.train(attempt([FLAKY], batches=0), "output_dir=moved", **as_rank(rank, ranks_later))
    assert box.files("stored") == sorted(traces(1, 2, 3) + traces(1, 2, 3, rank=1))
    assert not list(box.folder.rglob("uploads.*"))


def test_stranded_files_go_to_their_own_store_wherever_it_is_listed(box):
    first, second = ({"folder": {"root": root}} for root in "ab")
    box.write("b/r", "a file, where the store needs a folder")
    box.write("a/r/traces/ep0-ba1-rank0.json", "other contents")
    with box.start(attempt([first, second]) | {"close_timeout_seconds": 3}) as job:
        job.communicate()
    (box / "b/r").unlink()
    (box / "a/r/traces/ep0-ba1-rank0.json").unlink()
    box.train(attempt([{"folder": {"root": "new"}}, second, first], batches=0))
    assert (box.files("a"), box.files("b"), box.files("new")) == (traces(1, 2, 3),) * 2 + ([],)


def test_a_refused_file_outlives_retention_until_a_corrected_store_takes_it(box):
    refusing = [{"flaky_store": {"refuses": "ba1-"}}]
    box.train(attempt(refusing, keep=0))
    assert "did not store 1 file," in box.train(attempt(refusing, 0, resume_at=3)).stderr
    assert "a store that this one lacks" in box.train(attempt([], 0, resume_at=6)).stderr
    assert "ep0-ba1-rank0.json" in box.windows()
    assert "storing 1 file that" in box.train(attempt(["flaky_store"], batches=0)).stderr
    assert box.files("stored") == traces(1, 2, 3, 4, 5, 6)


def test_overwrite_forgets_the_pending_uploads_and_a_newer_record_is_left_alone(box):
    strand(box, attempt([FLAKY]))
    box.write("up", "")
    box.train(attempt([FLAKY], batches=0), "if_exists=overwrite")
    assert box.files("stored") == []
    record = box.write("r/control/uploads.rank0.jsonl", '{"format":2}\n')
    assert "a newer looptap wrote" in box.train(attempt([FLAKY], resume_at=3)).stderr
    assert json.loads(record.read_text()) == {"format": 2}
    assert box.files("stored") == traces(4, 5, 6)
