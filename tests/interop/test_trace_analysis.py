"""Holistic Trace Analysis loads the operator traces."""

import pytest
from harness import DEMO
from hta.trace_analysis import TraceAnalysis


@pytest.mark.parametrize("gzip", [False, True])
def test_it_finds_the_rank_the_steps_and_the_operators(box, gzip):
    settings = ["run_name=r", "variables.epochs=1", f"profiler.torch_prof_use_gzip={gzip}"]
    box.run("fashion_mnist", DEMO, *settings, LOOPTAP_EXPERIMENT="deep", RANK=3, WORLD_SIZE=4)
    folder = str(box / "runs/r/torch_traces")
    trace = TraceAnalysis(trace_dir=folder, include_last_profiler_step=True).t
    assert trace.get_ranks() == [3]
    assert trace.get_iterations(3) == [6, 7, 8, 9]
    events = trace.get_trace(3)
    convolutions = events[events["name"] == trace.symbol_table.get_sym_id_map()["aten::conv2d"]]
    assert sorted(convolutions["iteration"]) == [6, 6, 7, 7, 8, 8, 9, 9]
