"""usage: own_profiler.py HOW. Trains for 40 steps, and prints all that its own profiler counted."""

import sys
import threading

import quick_torch  # noqa: F401
import torch
from torch import nn, profiler

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 1))
optimizer = torch.optim.Adam(model.parameters())


def train(steps, after_step=lambda: None):
    for _ in range(steps):
        x = torch.randn(64, 16)
        loss = nn.functional.mse_loss(model(x), x.sum(1, keepdim=True))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        after_step()


def show(own):
    for row in sorted(own.key_averages(), key=lambda row: row.key):
        if row.key != "[memory]":
            print(row.key, row.count, row.cpu_memory_usage if "mm" in row.key else "")


def scheduled(**schedule):
    schedule = profiler.schedule(**schedule, repeat=1) if schedule else None
    with profiler.profile(schedule=schedule, record_shapes=True, profile_memory=True) as own:
        train(40, own.step)
    show(own)


def in_step_14(profile):
    train(14)
    profile()
    train(26)


def one_product(context):
    with context() as own:
        torch.addmm(torch.ones(4), torch.ones(4, 4), torch.ones(4, 4))
    if own is not None:
        show(own)


def on_a_thread():
    thread = threading.Thread(target=one_product, args=[profiler.profile])
    thread.start()
    thread.join()


{
    "whole": scheduled,
    "later": lambda: scheduled(wait=13, warmup=1, active=6),
    "in_warm_up": lambda: scheduled(wait=11, warmup=1, active=2),
    "prepared_first": lambda: scheduled(wait=0, warmup=14, active=2),
    "thread": lambda: in_step_14(on_a_thread),
    "legacy": lambda: in_step_14(lambda: one_product(torch.autograd.profiler_legacy.profile)),
}[sys.argv[1]]()
print(model[0].weight.sum().item())
