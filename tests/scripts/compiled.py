"""Loops under torch.compile. Prints their losses, and what the compiler has counted.

compiled.py BACKEND WAY...
"""

import sys

import torch
import torch.nn.functional as F
from loops import Net, batch, tell
from torch._dynamo.utils import counters

BACKEND, STEPS = sys.argv[1], 6


def compiled(what, **options):
    return torch.compile(what, backend=BACKEND, **options)


def breaking(block, x):
    torch._dynamo.graph_break()
    return block(x)


def step_of(way):
    model = Net(breaking) if way == "with_breaks" else Net()
    optimizer = torch.optim.Adam(model.parameters())
    scaler = torch.amp.GradScaler("cpu", enabled=way == "scaled_step")
    update = compiled(optimizer.step) if way == "update" else lambda: scaler.step(optimizer)
    if way == "blocks":
        model.blocks[0] = compiled(model.blocks[0])
        model.blocks[1].compile(backend=BACKEND)
    if way in ("model", "with_breaks", "autograd"):
        model = compiled(model, fullgraph=way != "with_breaks")

    def step(x, y):
        optimizer.zero_grad()
        loss = F.mse_loss(model(x), y)
        scaler.scale(loss).backward()
        update()
        scaler.update()
        return loss

    torch._dynamo.config.compiled_autograd = way == "autograd"
    return compiled(step) if way in ("whole_step", "scaled_step", "autograd") else step


torch.manual_seed(0)
for number, way in enumerate(sys.argv[2:]):
    torch.compiler.reset()
    counters.clear()
    step = step_of(way)
    for index in range(STEPS):
        tell(number * STEPS + index, step(*batch()))
    del step
    print(
        way, "graphs", counters["stats"]["unique_graphs"], "breaks", counters["graph_break"].total()
    )
