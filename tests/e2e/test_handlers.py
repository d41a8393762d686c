"""The options of `json` and `summary`, and the files of the operator profile."""

import re

import numpy as np
import pytest
from harness import EACH_STEP, Trace, begin_ns, end_ns, profiler

ARTIFACTS = {"callbacks": [{"event_log": {"events": "artifact"}}]}


def with_json(options, schedule=EACH_STEP, **variables):
    return profiler(schedule, [{"json": options}], **({"batches": 3} | variables))


def announced(result):
    lines = [line.split() for line in result.stdout.splitlines() if line.startswith("event")]
    assert all(words[-1] == "exists" for words in lines)
    return list(dict.fromkeys(words[3] for words in lines))


@pytest.mark.parametrize("clock", ["", "steady"])
def test_the_files_shape(box, clock):
    box.train(profiler(epochs=2, batches=2, sleep_ms=3), LOOPTAP_CLOCK=clock)
    path = box / "r/traces/ep1-ba4-rank0.json"
    assert path.read_text().startswith('{"distributedInfo": {"rank": 0, ')
    trace = Trace(path)
    assert (trace.whole["looptapFormatVersion"], trace.whole["droppedRecords"]) == (1, 0)
    assert abs(trace.whole["baseTimeNanoseconds"] / 1e9 - path.stat().st_mtime) < 60
    assert [step["args"] for step in trace.find("event/batch")] == [
        {"epoch": 1, "batch": 2, "batch_in_epoch": 0, "warmup": True},
        {"epoch": 1, "batch": 3, "batch_in_epoch": 1},
    ]
    assert all(span["dur"] > 2990 and span["cat"] == "category" for span in trace.find("inner"))
    assert {"name": "Training Loop"} in [e["args"] for e in trace.find("thread_name", "M")]
    assert re.search(r'"ts":\d+\.\d{3},"dur":\d+\.\d{3}[,}]', path.read_text())


def test_every_placeholder(box):
    ranks = "{run_name}.{rank}.{local_rank}.{world_size}.{local_world_size}.{node_rank}"
    counts = (
        "{epoch}/{batch:03d}.{batch_in_epoch}.{sample}.{sample_in_epoch}.{token}.{token_in_epoch}"
    )
    times = " {total_wct:.6f} {epoch_wct:.6f} {batch_wct:.6f} {{x}}"
    names = {"folder": ranks, "filename": counts + times}
    box.train(
        with_json(names, {"steps": {"at": 4}}, epochs=2, sleep_ms=2),
        RANK=5, LOCAL_RANK=1, WORLD_SIZE=8, LOCAL_WORLD_SIZE=4, GROUP_RANK=3,
    )  # fmt: skip
    name, merged = box.files("r.5.1.8.4.3")
    assert merged == "node3.json"
    counted, total, epoch, batch, braces = name.split()
    assert (counted, braces) == ("1/005.2.20.8.200.80", "{x}")
    assert float(total) - 0.0059 > float(epoch) > float(batch) + 0.0019 > 0.0038
    assert {event["pid"] for event in Trace(box / "r.5.1.8.4.3" / name).events} == {5}


def test_a_second_run_of_the_same_name_is_refused_and_nothing_is_lost(box):
    box.train(with_json({}))
    before = {name: (box / "r" / name).read_bytes() for name in box.files("r")}
    handlers = [{"json": {"overwrite": True}}, {"unruly": {"throw_in": "start"}}]
    assert "told to fail" in box.train(profiler(handlers=handlers), status=2).stderr
    assert "set 'if_exists'" in box.train(with_json({}), status=2).stderr
    assert {name: (box / "r" / name).read_bytes() for name in box.files("r")} == before


@pytest.mark.parametrize(
    "setting", ["if_exists=overwrite", "profiler.prof_trace_handlers.json.overwrite=true"]
)
def test_overwrite_replaces_this_ranks_traces_and_no_other_file(box, setting):
    others = ["ep0-ba1-rank1.json", "notes.json"]
    for name in others:
        box.write(f"r/traces/{name}", "mine")
    box.train(with_json({}))
    box.train(with_json({}, batches=1), setting)
    assert box.files() == sorted([*others, "ep0-ba1-rank0.json", "node0.json"])
    assert box.merged().steps() == [0]
    assert (box / "r/resolved_config_1.yaml").exists() == (setting != "if_exists=overwrite")


def test_resume_carries_on_beside_files_of_the_same_name(box):
    box.train(with_json({}, batches=1))
    result = box.train(with_json({}, batches=2) | ARTIFACTS, "if_exists=resume")
    assert box.windows() == {
        "ep0-ba1-rank0.json": [0],
        "ep0-ba1-rank0_1.json": [0],
        "ep0-ba2-rank0.json": [1],
    }
    assert (box.merged().steps(), Trace(box / "r/traces/node0_1.json").steps()) == ([0], [0, 1])
    assert "r/traces/ep0-ba1-rank0_1.json" in announced(result)


@pytest.mark.parametrize(("keep", "left"), [(-1, [1, 2, 3]), (0, []), (2, [2, 3])])
def test_retention_spares_the_merged_file_and_waits_for_announcements(box, keep, left):
    assert len(announced(box.train(with_json({"num_traces_to_keep": keep}) | ARTIFACTS))) == 4
    assert box.files() == [f"ep0-ba{n}-rank0.json" for n in left] + ["node0.json"]
    assert box.merged().steps() == [0, 1, 2]


@pytest.mark.parametrize(
    ("options", "names", "merged"),
    [
        ({}, ["r/traces/ep0-ba1-rank0.json", "r/traces/merged_trace.json"], ["node0.json"]),
        (
            {"artifact_name": None, "merged_trace_artifact_name": "/all/{run_name}"},
            ["all/r"],
            ["node0.json"],
        ),
        ({"artifact_name": "up/{batch}", "merged_trace_filename": None}, ["up/1"], []),
        (
            {"merged_trace_filename": "m.json", "merged_trace_artifact_name": None},
            ["r/traces/ep0-ba1-rank0.json"],
            ["m.json"],
        ),
    ],
)
def test_artifact_and_merged_names(box, options, names, merged):
    assert announced(box.train(with_json(options, batches=1) | ARTIFACTS)) == names
    assert box.files() == ["ep0-ba1-rank0.json", *merged]


def test_files_that_would_collide_are_refused(box):
    assert "the same files" in box.train(profiler(handlers=["json", "json"]), status=2).stderr
    shared = with_json({"filename": "{batch}.json"})
    assert "needs {rank}" in box.train(shared, status=2, WORLD_SIZE=2).stderr
    assert "set 'run_name'" in box.train(profiler(), "run_name=", status=2, WORLD_SIZE=2).stderr


def test_a_folder_that_cannot_be_made_is_refused_before_training(box):
    box.write("taken", "a file")
    result = box.train(profiler(), "output_dir=taken", status=2)
    assert "cannot make the folder" in result.stderr
    assert result.stdout == ""


def test_runs_without_a_name_never_collide(box):
    for _ in range(3):
        box.train(profiler(), "run_name=null", "output_dir=runs")
    assert len(list((box / "runs").glob("*/traces/node0.json"))) == 3


def summary_rows(text):
    time = r"\s+([\d.]+) (s|ms|us)"
    scale = {"s": 1e6, "ms": 1e3, "us": 1}
    return {
        row[-1]: [
            int(row[0]),
            *(float(row[i]) * scale[row[i + 1]] for i in (1, 3, 5, 7)),
            float(row[9]),
        ]
        for row in re.findall(rf"^\s+(\d+){time * 4}\s+([\d.]+)%  (.*)$", text, re.M)
    }


@pytest.mark.usefixtures("simulated_time")
def test_summary_agrees_with_numpy_on_the_trace_and_leaves_warm_up_out(box):
    config = profiler({"cyclic": {"warmup": 2, "active": 9}}, ["json", "summary"], batches=12)
    rows = summary_rows(box.train(config, "variables.spans=3", "variables.sleep_ms=1").stderr)
    trace = box.merged()
    work, inner = ([s["dur"] for s in trace.find(name)[6:]] for name in ("work", "inner"))
    elapsed = end_ns(trace.find("event/batch")[-1]) - begin_ns(trace.find("event/dataloader")[1])
    assert rows["work"][0] == 27
    assert rows["work"][1:] == pytest.approx(
        [
            sum(work),
            sum(work) - sum(inner),
            np.median(work),
            np.percentile(work, 95),
            100 * sum(work) * 1000 / elapsed,
        ],
        rel=0.015,
        abs=0.1,
    )


def test_summary_limits_its_rows_and_prints_names_harmlessly(box):
    limits = {"summary": {"rows": 1, "module_rows": 3, "operator_rows": 2}}
    settings = ["profiler.torch_prof_enabled=true"]
    rows = summary_rows(
        box.train(profiler(handlers=[limits]), *settings, program=["plain_loop"]).stderr
    )
    assert len(rows) == 6
    assert sum(name.startswith(("event/", "looptap's")) for name in rows) == 1
    printed = box.train(profiler(handlers=["summary"], name="\x1b[2Jx")).stderr
    assert "\\x1B[2Jx" in summary_rows(printed)
    assert "no step was recorded" in box.train(profiler(handlers=["summary"], batches=1)).stderr


def test_summary_folds_our_callbacks_into_one_row_and_keeps_the_users(box):
    callbacks = ["speed_monitor", "health", {"early_stopping": {"metric": "loss"}}]
    rows = summary_rows(box.train(profiler(handlers=["summary"]) | {"callbacks": callbacks}).stderr)
    assert "looptap's callbacks" in rows
    assert [name for name in rows if "callback/" in name] == [
        "callback/early_stopping/event/metric"
    ]


def train_with_operators(box, *settings, **options):
    settings = [f"profiler.torch_prof_{setting}" for setting in ("enabled=true", *settings)]
    config = profiler(EACH_STEP, [], steps=3) | ARTIFACTS
    return box.train(config, *settings, program=["plain_loop"], **options)


def test_operator_files_names_and_retention(box):
    result = train_with_operators(
        box, "folder=ops", "filename=s{batch}.json", "artifact_name=/up/{batch}.json",
        "use_gzip=true", "num_traces_to_keep=2",
    )  # fmt: skip
    assert announced(result) == [f"up/{n}.json.gz" for n in (1, 2, 3)]
    assert box.files("ops") == ["s2.json.gz", "s3.json.gz"]
    assert Trace(box / "ops/s3.json.gz").find("ProfilerStep#2")


def test_operator_files_of_an_earlier_run(box):
    train_with_operators(box)
    assert "from an earlier run" in train_with_operators(box, status=1).stderr
    train_with_operators(box, "overwrite=true")
    assert box.files("r/torch_traces") == [f"rank0.{n}.pt.trace.json" for n in (1, 2, 3)]


def test_operators_are_refused_in_a_program_without_libtorch(box):
    result = box.train("profiler: {torch_prof_with_flops: true}", status=2)
    assert "include <looptap/torch.hpp>" in result.stderr
