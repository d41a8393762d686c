"""Artifact stores. tests/interop has S3."""

import pytest
from harness import EACH_STEP, UNTIL_STOPPED, Trace, profiler, wait_for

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
