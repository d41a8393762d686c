"""The loops of tests/scenarios/real_loops.cpp, with everything on."""

import pytest
import torch
from harness import profiler

EVERYTHING = profiler("always", ["json", "summary", "flight_recorder"]) | {
    "debugging": {"forward_hooks": [{"nan": {"raise_exception": True}}]},
    "callbacks": ["tensorboard", {"checkpoint": {"every": 5}}],
}


@pytest.fixture
def observed(box):
    """Checks that it learns, and that no bit changes. Gives the trace and a checkpoint."""

    def run(name, last_saved):
        alone = box.run("scenarios", name).stdout
        result = box.train(EVERYTHING, program=["scenarios", name])
        assert result.stdout == alone
        assert "gaps" not in result.stderr
        errors = [float(line.split()[0]) for line in alone.splitlines()]
        assert sum(errors[-5:]) / 5 < errors[0] / 2
        assert box.merged().steps() == list(range(len(errors)))
        assert any((box / "r").rglob("events.out.tfevents.*"))
        return box.merged(), torch.load(box / f"r/checkpoint_{last_saved}.pt", weights_only=True)

    return run


def test_a_gan(observed):
    trace, saved = observed("gan", 120)
    assert len(trace.find("event/backward")) == 360
    assert len(trace.find("forward/critic.0 (Linear)")) == 360
    assert len(trace.find("backward/generator.0 (Linear)")) == 120
    assert set(saved["models"]) == {"generator", "critic"}
    assert set(saved["optimizers"]) == {"generator", "critic"}


def test_reinforcement_learning_with_actor_threads(observed):
    trace, _ = observed("reinforce", 10)
    assert len(trace.find("rollout")) == 20
    assert len(trace.find("forward/0 (Linear)")) == 10 * 2001


def test_raw_tensors_that_are_replaced_and_resized(observed):
    _, saved = observed("raw_tensors", 120)
    assert saved["tensors"]["points"].shape == (16, 2)


def test_a_net_that_differentiates_inside_its_forward(observed):
    trace, _ = observed("physics", 120)
    assert len(trace.find("forward/net.1 (Tanh)")) == 240


def test_a_loop_that_leaves_by_break_and_by_an_exception(observed):
    trace, _ = observed("leaves_early", 115)
    assert [s["args"]["batch"] for s in trace.find("event/batch") if "aborted" in s["args"]] == [
        119
    ]
