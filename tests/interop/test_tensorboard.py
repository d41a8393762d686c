"""TensorBoard's own loader reads what the plugin writes, and NumPy checks the values."""

import signal

import numpy as np
import pytest
import torch
from harness import json_lines, wait_for
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils.tensorboard.summary import make_histogram

PROGRAM = ["scenarios", "resumable"]


def config(variables, every=100, **options):
    checkpoint = {"checkpoint": {"every": every, "checkpoints_to_keep": -1}}
    return {
        "if_exists": "resume",
        "callbacks": [{"tensorboard": options}, checkpoint],
        "variables": variables,
    }


def board(box, folder="r/tensorboard"):
    return EventAccumulator(str(box / folder), {"scalars": 0, "histograms": 0}).Reload()


def steps(loaded, tag):
    return [event.step for event in loaded.Scalars(tag)]


def check_histogram(written, values):
    positive = np.cumprod([1e-12] + [1.1] * 773)
    expected = make_histogram(values, np.concatenate([-positive[::-1], [0], positive]))
    assert list(written.bucket) == list(expected.bucket)
    np.testing.assert_allclose(written.bucket_limit, expected.bucket_limit, rtol=1e-12)
    figures = [written.min, written.max, written.num, written.sum, written.sum_squares]
    expected = [values.min(), values.max(), values.size, values.sum(), np.square(values).sum()]
    np.testing.assert_allclose(figures, expected, rtol=1e-9, atol=1e-12)


def test_every_scalar_and_histogram_has_numpys_value(box):
    options = {f"{kind}_every": 1 for kind in ("parameters", "gradients", "updates", "histograms")}
    dumping = {"debugging": {"forward_hooks": ["dump"]}}
    box.train(config({"steps": 4}, every=1, **options) | dumping, program=PROGRAM)
    loaded, gradients = board(box), np.load(box / "r/dumps/dumps_0.npz")
    weights = [torch.load(box / f"r/checkpoint_{n}.pt", weights_only=True)["model"] for n in (3, 4)]
    names = [name for name in weights[0] if name.endswith(("weight", "bias"))]
    assert len(loaded.Tags()["scalars"]) == 1 + 6 * len(names) == 49

    def deviation(values):
        return values.std(ddof=1) if values.size > 1 else 0

    for name in names:
        old, new = (state[name].double().numpy().ravel() for state in weights)
        gradient = gradients[name.replace(".", ".bwd.")][3].astype("f8")
        expected = {
            "value_mean": new.mean(),
            "value_std": deviation(new),
            "gradient_mean": gradient.mean(),
            "gradient_std": deviation(gradient),
            "gradient_norm": np.linalg.norm(gradient.ravel()),
            "gradient_update": np.linalg.norm(old - new) / (np.linalg.norm(new) + 1e-7),
        }
        for kind, value in expected.items():
            written = loaded.Scalars(f"parameter_{kind}/{name}")[3]
            assert (written.step, written.value) == (3, pytest.approx(value, rel=1e-6, abs=1e-15))
        check_histogram(loaded.Histograms(f"parameter_histogram/{name}")[3].histogram_value, new)


def test_100_scalars_one_of_them_nan_and_a_histogram_while_the_run_is_alive(box):
    scores = np.random.default_rng(0).normal(size=100).astype("f4")
    scores[[40, 41]] = np.nan, 0
    variables = {
        "steps": 101,
        "scores": " ".join(map(str, scores)),
        "histogram_at": 100,
        "wait_at": 100,
    }
    with box.start(config(variables), program=PROGRAM) as job:
        assert job.stdout.readline() == "waiting\n"
        wait_for(
            lambda: (box / "r/tensorboard").exists() and "mine" in board(box).Tags()["histograms"]
        )
        loaded = board(box)
        assert job.poll() is None
    np.testing.assert_array_equal([e.value for e in loaded.Scalars("loss_tracking/score")], scores)
    assert steps(loaded, "loss_tracking/score") == list(range(100))
    (mine,) = loaded.Histograms("mine")
    assert (mine.step, mine.histogram_value.max, sum(mine.histogram_value.bucket)) == (
        100,
        pytest.approx(1e30),
        4,
    )


def test_after_a_crash_and_a_resume_each_step_is_there_once(box):
    variables = {"steps": 12, "scores": "1 " * 12, "request_at": 8}
    box.train(config(variables, every=5, histograms_every=2), "run_name=whole", program=PROGRAM)
    crashing = config(variables | {"kill_at": 9}, every=5, histograms_every=2)
    box.train(crashing, program=PROGRAM, status=-signal.SIGKILL)
    (box / "r/checkpoint_9.pt").unlink()  # so that steps 5 to 8 are on the disk, and are redone
    assert steps(board(box), "loss_tracking/loss") == list(range(9))
    box.train(config(variables, every=5, histograms_every=2), program=PROGRAM)

    resumed, whole = board(box), board(box, "whole/tensorboard")
    losses = [
        line["value"] for line in json_lines(box / "whole/metrics.jsonl") if line["name"] == "loss"
    ]
    assert [(e.step, e.value) for e in resumed.Scalars("loss_tracking/loss")] == list(
        enumerate(losses)
    )
    tag = "parameter_histogram/0.weight"
    assert [(e.step, e.histogram_value) for e in resumed.Histograms(tag)] == [
        (e.step, e.histogram_value) for e in whole.Histograms(tag)
    ]


def test_each_kind_has_its_own_interval(box):
    intervals = {"metrics": 2, "parameters": 3, "gradients": 4, "updates": 5, "histograms": 0}
    options = {f"{kind}_every": every for kind, every in intervals.items()}
    box.train(config({"steps": 7, "scores": "1 1"}, folder="tb", **options), program=PROGRAM)
    loaded = board(box, "tb")
    assert steps(loaded, "loss_tracking/loss") == [0, 2, 4, 6]
    assert steps(loaded, "loss_tracking/score") == [0, 1]
    assert steps(loaded, "parameter_value_std/0.bias") == [0, 3, 6]
    assert steps(loaded, "parameter_gradient_norm/0.bias") == [0, 4]
    assert steps(loaded, "parameter_gradient_update/0.bias") == [0, 5]
    assert loaded.Tags()["histograms"] == []


def test_a_program_without_libtorch_and_an_earlier_runs_files(box):
    box.train({"callbacks": ["tensorboard"]})
    assert "from an earlier run" in box.train({"callbacks": ["tensorboard"]}, status=2).stderr
    box.train({"callbacks": [{"tensorboard": {"overwrite": True}}]}, "variables.batches=3")
    assert len(box.files("r/tensorboard")) == 1
    assert steps(board(box), "loss_tracking/loss") == [0, 1, 2]


def test_large_parameters_are_measured_in_blocks_and_through_the_temporary_file(box):
    variables = {"parameters": 3}
    box.train(
        {"callbacks": ["tensorboard"], "variables": variables},
        program=["scenarios", "large_parameters"],
    )
    loaded = board(box)
    for i in range(3):
        factor, name = i + 2, f"p{i}"
        histogram = loaded.Histograms(f"parameter_histogram/{name}")[0].histogram_value
        count, mean = histogram.num, histogram.sum / histogram.num
        assert (count, mean) == (4096 * 2048, pytest.approx(3 * factor, rel=1e-2))
        expected = {
            "value_mean": mean,
            "value_std": np.sqrt((histogram.sum_squares - count * mean**2) / (count - 1)),
            "gradient_norm": np.sqrt(count),
            "gradient_update": 1 - 1 / factor,
        }
        for kind, value in expected.items():
            assert loaded.Scalars(f"parameter_{kind}/{name}")[0].value == pytest.approx(value)


def test_a_sparse_tensors_histogram_counts_its_zeros(box):
    box.train({"callbacks": ["tensorboard"]}, program=["scenarios", "sparse_embedding"])
    written = board(box).Histograms("gradient")[0].histogram_value
    check_histogram(written, np.array([2.0] * 4 + [1.0] * 4 + [0.0] * 32))
