"""on_device.py LIBRARY CASE: loops on the stand-in, which meet what CUDA really does."""

import ctypes
import os
import sys
import time
import types

import quick_torch  # noqa: F401
import torch
from torch import nn

device = ctypes.CDLL(sys.argv[1])
torch._register_device_module("standin", types.ModuleType("standin"))


class Kernels(nn.Module):
    """Launches kernels that are no operators, as compiled code does."""

    count, microseconds, waits = 0, 0, False

    def forward(self, x):
        device.stand_in_launch(self.count, self.microseconds)
        if self.waits:
            x.sum().item()
        return x


kernels = Kernels()
model = nn.Sequential(nn.Linear(8, 8), kernels, nn.Linear(8, 1)).to("standin:0")
optimizer = torch.optim.SGD(model.parameters(), 0.01)
inputs = torch.randn(4, 8).to("standin:0")


def train(steps, then=lambda loss: loss.item()):
    for _ in range(steps):
        optimizer.zero_grad()
        loss = model(inputs).square().mean()
        loss.backward()
        optimizer.step()
        then(loss)


def full_queue():
    kernels.count, kernels.microseconds = 6000, 20
    train(16)


def never_waits():
    kernels.count, kernels.microseconds = 1, 50_000
    train(70, lambda loss: None)
    inputs.cpu()


def replays():
    train(5)
    device.stand_in_capture(1)
    train(1, lambda loss: None)
    device.stand_in_capture(0)
    for _ in range(100):
        device.stand_in_launch(1, 40_000)
        inputs.cpu()


def warms_up_on_a_side_stream():
    with torch.Stream("standin:0"):
        train(2)
    train(18)


def hangs_in_evaluation():
    train(5)
    device.stand_in_spin()
    kernels.count, kernels.microseconds, kernels.waits = 1, 60_000_000, True
    with torch.no_grad():
        model.eval()(inputs)


def waits_for_a_rank():
    train(5)
    if os.environ["RANK"] == "1":
        time.sleep(600)  # waits_for_a_rank
    device.stand_in_launch(1, 600_000_000)  # the collective, which never ends
    inputs.cpu()


def waits_in_other_ways():
    def wait(loss):
        torch.accelerator.current_stream().synchronize()  # for a stream
        event = torch.Event("standin:0")
        event.record()
        event.synchronize()  # for an event
        inputs[inputs > 0]  # for a mask

    train(16, wait)


def fails():
    """At each of a step's calls in turn, in a process of its own."""
    for calls in range(1, 200, 7):
        if os.fork() == 0:
            os.mkdir(str(calls))
            os.chdir(str(calls))
            os.dup2(os.open("errors.txt", os.O_WRONLY | os.O_CREAT), 2)
            train(6)
            device.stand_in_fail_after(calls)
            train(10)
            sys.exit()
        os.wait()


globals()[sys.argv[2]]()
