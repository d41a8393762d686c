"""What the loops need of a device, on CUDA or on the stand-in whose library $STAND_IN names."""

import ctypes
import functools
import os
import time
import types

import torch

IS_REAL = "STAND_IN" not in os.environ
KIND = "cuda" if IS_REAL else "standin"
NAME = f"{KIND}:0"
memory = torch.cuda if IS_REAL else torch.accelerator

if not IS_REAL:
    stand_in = ctypes.CDLL(os.environ["STAND_IN"])
    module = types.ModuleType("standin")
    module.is_available = lambda: True
    module._is_in_bad_fork = lambda: False
    module.manual_seed_all = lambda seed: None  # its operators draw on the CPU
    module.current_device = lambda: 0
    module.get_amp_supported_dtype = lambda: [torch.float16, torch.bfloat16]
    torch._register_device_module("standin", module)


@functools.cache
def cycles_per_microsecond():
    for _ in range(2):  # the first call loads the kernel
        torch.cuda.synchronize()
        began = time.perf_counter()
        torch.cuda._sleep(10**8)
        torch.cuda.synchronize()
    return 100 / (time.perf_counter() - began)


def launch(kernels, microseconds):
    """Kernels that are no operators, as those of compiled code."""
    if not IS_REAL:
        stand_in.stand_in_launch(kernels, microseconds)
        return
    for _ in range(kernels):
        torch.cuda._sleep(int(microseconds * cycles_per_microsecond()))


def spin():
    """CUDA's waits always do."""
    if not IS_REAL:
        stand_in.stand_in_spin()


def capture(work):
    """Returns a function that replays it."""
    if IS_REAL:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            work()
        return graph.replay
    stand_in.stand_in_capture(1)
    work()
    stand_in.stand_in_capture(0)
    return stand_in.stand_in_replay


def fail_in_a_kernel(after_calls=3):
    if IS_REAL:
        torch.zeros(1, device=NAME)[torch.full((1,), 5, device=NAME)]
    else:
        stand_in.stand_in_fail_after(after_calls)


def limit_memory(mebibytes):
    """The stand-in has less than that."""
    if IS_REAL:
        torch.cuda.set_per_process_memory_fraction(mebibytes * 2**20 / total_memory())


def total_memory():
    return torch.cuda.mem_get_info()[1] if IS_REAL else 512 * 2**20


if IS_REAL:
    cycles_per_microsecond()
