"""Choosing a GPU, against stand-ins for NVIDIA's libraries."""

from pathlib import Path

import pytest
from harness import BUILD

pytestmark = pytest.mark.skipif(Path("/dev/nvidiactl").exists(), reason="a real driver is here")
FIRST, SECOND = "is 0, 10 of 80 GiB, 73%", "is 1, 11 of 80 GiB, -1%"


def devices(box, *libraries, **env):
    path = ":".join(str(BUILD / "tests" / name) for name in libraries)
    config = {"variables": {"special_step": 0, "special": "devices"}}
    return box.train(config, LD_LIBRARY_PATH=path, **env).stdout.splitlines()[:-1]


@pytest.mark.parametrize(
    ("visible", "gpus", "choice"),
    [
        ("0,1", [FIRST, SECOND], "cuda:0"),
        ("1, 0", [SECOND, FIRST], "cuda:1"),
        ("1", [SECOND], "cuda:0"),
        ("GPU-a1,GPU-a0000000", [SECOND, FIRST], "cuda:1"),
        ("1,7,0", [SECOND], "cuda:0"),
        ("GPU-a", [], "cpu"),
        ("-1", [], "cpu"),
        ("", [], "cpu"),
    ],
)
def test_cuda_visible_devices_hides_and_renumbers(box, visible, gpus, choice):
    expected = [f"cuda:{index} {gpu}" for index, gpu in enumerate(gpus)]
    expected.append(f"by memory {choice}, by use {choice}")
    assert devices(box, "nvml", CUDA_VISIBLE_DEVICES=visible) == expected


def test_the_driver_has_the_last_word_on_the_order(box):
    box.env.pop("CUDA_VISIBLE_DEVICES", None)
    assert devices(box, "nvml")[:2] == [f"cuda:0 {FIRST}", f"cuda:1 {SECOND}"]
    assert devices(box, "nvml", "cuda")[:2] == [f"cuda:0 {SECOND}", f"cuda:1 {FIRST}"]


def test_the_two_metrics_may_disagree(box):
    assert devices(box, "nvml", STAND_IN_IDLE=1)[-1] == "by memory cuda:0, by use cuda:1"


def test_with_no_gpu_the_answer_is_the_cpu(box):
    assert devices(box) == ["by memory cpu, by use cpu"]
