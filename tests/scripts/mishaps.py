"""A loop that goes wrong in step 7 or FAULT_STEP, in the way that its argument names. Tests find
its lines by their comments."""

import ctypes
import os
import signal
import sys
import threading
import time
from pathlib import Path

import quick_torch  # noqa: F401
import torch
from torch import nn

WAY = sys.argv[1]
FAULT_STEP = int(os.environ.get("FAULT_STEP", "7"))
step = 0


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(context, gradient):
        if (WAY, step) == ("error_in_backward", FAULT_STEP):
            raise ArithmeticError("no slope here")  # error_in_backward
        slope = 3 * context.saved_tensors[0] ** 2
        return gradient * slope / (0 if (WAY, step) == ("nan_in_function", FAULT_STEP) else 1)


class Größe(nn.Module):
    def forward(self, x):
        if (WAY, step) == ("nan", FAULT_STEP):
            return torch.log(x - 100)  # nan
        if (WAY, step) == ("nan_gradient", FAULT_STEP):
            return x + (x * 0).sqrt()  # nan_gradient
        if (WAY, step) == ("error_in_forward", FAULT_STEP):
            return x @ torch.ones(3, 3)  # error_in_forward
        return Cube.apply(x.tanh())  # nan_in_function


class Fragile(torch.optim.SGD):
    def step(self):
        if step == FAULT_STEP and WAY in ("error_in_update", "caught_in_update"):
            raise KeyError("momentum")  # error_in_update
        super().step()


def tokenize():
    return sum(len(str(number)) for number in range(60_000))  # slow_python


def has_handler(number):
    caught = Path("/proc/self/status").read_text().split("SigCgt:")[1].split()[0]
    return int(caught, 16) >> (number - 1) & 1


def go_wrong():
    if WAY == "segfault":
        ctypes.string_at(0)  # segfault
    elif WAY == "interrupt":
        signal.raise_signal(signal.SIGINT)  # interrupt
    elif WAY == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    elif WAY == "resets_signal":
        signal.signal(signal.SIGURG, signal.SIG_DFL)  # as Lightning does after a fit
        while not has_handler(signal.SIGURG):
            time.sleep(0.01)
    elif WAY == "exit":
        sys.exit(3)
    elif WAY == "deadlock":
        threading.Thread(target=spin, daemon=True).start()
        threading.Event().wait()  # deadlock


def spin():
    while not os.path.exists("stop"): sum(range(100_000))  # spin  # fmt: skip  # noqa: E701
    os._exit(0)


torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 64), Größe(), nn.Linear(64, 1))
if WAY == "mapped_weights":
    model.table = nn.Parameter(torch.from_numpy(torch.zeros(1 << 20).numpy().copy()))
optimizer = Fragile(model.parameters(), lr=0.01)
kept = []
for step in range(int(sys.argv[2]) if len(sys.argv) > 2 else 12):
    if WAY == "slow_python":
        tokenize()
    loss = model(torch.randn(32, 8)).square().mean()
    if step == FAULT_STEP:
        go_wrong()
    optimizer.zero_grad()
    loss.backward()
    try:
        optimizer.step()
    except KeyError:
        if WAY != "caught_in_update":
            raise
    if WAY == "leak":
        kept.append(torch.randn(100_000))  # leak
    if WAY == "until_stopped":
        time.sleep(0.002)
        if os.path.exists("stop"):
            break
print("done")
