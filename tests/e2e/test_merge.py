"""`looptap merge`. tests/interop has Composer's traces."""

import gzip
import json

import pytest
import torch
from harness import EACH_STEP, Trace, begin_ns, profiler


def on_own_node(box, rank, size=3, handler="json"):
    ranks = {"RANK": rank, "WORLD_SIZE": size, "LOCAL_RANK": 0, "LOCAL_WORLD_SIZE": 1}
    box.train(profiler(EACH_STEP, [handler], batches=3, name='"]},\\'), **ranks)


def in_unix_time(trace):
    base = trace.whole.get("baseTimeNanoseconds", 0)
    return sorted((base + begin_ns(e), e["name"], e["dur"]) for e in trace.of_phase("X"))


@pytest.mark.parametrize("output", ["all.json", "all.json.gz"])
def test_each_span_of_each_node_comes_once_at_its_own_time(box, output):
    for rank in range(3):
        on_own_node(box, rank)
    nodes = [Trace(box / f"r/traces/node{n}.json") for n in range(3)]
    packed = box / "r/traces/node1.json"
    box.write("r/traces/node1.json.gz", gzip.compress(packed.read_bytes()))
    packed.unlink()
    assert "warning" not in box.run("looptap", "merge", "r", "-o", output).stderr
    merged = Trace(box / output)
    assert in_unix_time(merged) == sorted(span for node in nodes for span in in_unix_time(node))
    assert sorted(span["pid"] for span in merged.find("event/batch")) == [0, 0, 0, 1, 1, 1, 2, 2, 2]


def test_a_missing_rank_and_a_cut_file_give_warnings_and_the_rest(box):
    for rank in (0, 2):
        on_own_node(box, rank, handler={"json": {"merged_trace_filename": None}})
    cut = box / "r/traces/ep0-ba2-rank2.json"
    cut.write_bytes(cut.read_bytes()[:-400])
    warnings = box.run("looptap", "merge", "r", "-o", "all.json").stderr
    assert "no trace of rank 1" in warnings
    assert cut.name in warnings
    assert len(Trace(box / "all.json").steps()) in (5, 6)


def test_torch_profilers_traces_get_a_track_for_each_rank(box):
    for rank in range(2):
        with torch.profiler.profile() as recording:
            torch.ones(3).tanh()
        recording.export_chrome_trace(str(box / f"rank{rank}.pt.trace.json{'.gz' * rank}"))
    box.run("looptap", "merge", "rank0.pt.trace.json", "rank1.pt.trace.json.gz", "-o", "all.json")
    merged = json.loads((box / "all.json").read_text())
    original = json.loads((box / "rank0.pt.trace.json").read_text())
    found, (first,) = (
        [e for e in t["traceEvents"] if e.get("name") == "aten::tanh"] for t in (merged, original)
    )
    assert [event["pid"] for event in found] == [0, 1]
    times = [
        t["baseTimeNanoseconds"] + begin_ns(e) for t, e in ((merged, found[0]), (original, first))
    ]
    assert abs(times[0] - times[1]) < 10


def test_an_input_is_never_overwritten_and_nothing_to_merge_is_an_error(box):
    assert "no trace to merge" in box.run("looptap", "merge", ".", "-o", "x.json", status=1).stderr
    on_own_node(box, 0, 1)
    result = box.run("looptap", "merge", "r", "-o", "r/traces/node0.json", status=1)
    assert "choose another output" in result.stderr


def test_any_bytes_in_a_foreign_name_give_strict_json(box):
    names = {
        b"caf\xe9": "caf\ufffd",
        b"nul\x00": "nul\ufffd",
        b"tab\tline\n\x01": "tab\tline\n\x01",
        rb"C:\users\x": "C:\\users\\x",
        rb"\ud800 \ud83d\ude00 \" \\": '\ufffd \U0001f600 " \\',
        "é".encode() + b"\xe2\x82": "é\ufffd\ufffd",
    }
    events = [b'{"ph":"i","name":"%s","ts":1,"args":{"x":-Infinity}}' % name for name in names]
    box.write("t.json", b'[{"name":"say "hi"","ts":1},' + b",".join(events) + b"]")
    errors = box.run("looptap", "merge", "t.json", "-o", "all.json").stderr
    assert "t.json: events that are not JSON are left out" in errors
    assert errors.endswith("6 events of 1 rank, from 1 file\n")
    merged = Trace(box / "all.json").events
    assert [event["name"] for event in merged] == list(names.values())
    assert merged[0]["args"] == {"x": "-Infinity"}
