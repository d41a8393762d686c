"""What must hold for examples/unmodified under `looptap run`, with any LibTorch."""

from harness import Trace

CONFIG = """
if_exists: overwrite
profiler: {prof_schedule: always}
debugging: {forward_hooks: [nan]}
"""
SPANS = {
    "cnn": {"forward/features.0 (Conv2d)": 60, "backward/features.1 (BatchNorm2d)": 60},
    "gan": {"event/backward": 180, "event/optimizer_step": 120, "forward/model1.1 (ReLU)": 60},
}
SPOILED = {"cnn": "in head (Linear), made", "gan": "in model1.2 (Linear), made"}


def check_unmodified(box, looptap, program, kind):
    assert "looptap" not in box.run("readelf", "-d", program).stdout.split("PATH")[0]
    box.write("c.yaml", CONFIG)
    under = [looptap, "run", "c.yaml", "--set", "run_name=r", "--", program, kind]
    result = box.run(*under)
    assert result.stdout == box.run(program, kind).stdout
    assert "saw 60 steps" in result.stderr
    trace = Trace(box / "r/traces/node0.json")
    assert trace.steps() == list(range(60))
    last_step = trace.find("event/batch")[-1]
    for name, count in SPANS[kind].items():
        assert (
            sum(span["ts"] < last_step["ts"] + last_step["dur"] for span in trace.find(name))
            == count
        )

    blame = next(line for line in box.run(*under, 7).stderr.splitlines() if "step 7" in line)
    assert SPOILED[kind] in blame
