#!/usr/bin/env python
"""Python loops of many shapes that know nothing of looptap. Each prints its losses.

loops.py NAME STEPS runs one. With several names, each runs in a forked child, in a folder of that
name, which spares importing torch for each.
"""

import contextlib
import multiprocessing
import os
import sys
import time

import own_clock
import quick_torch  # noqa: F401
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, Dataset

LOOPS = {}


def loop(function):
    LOOPS[function.__name__] = function
    return function


def tell(step, loss, name="loss"):
    print(step, name, repr(loss.item() if torch.is_tensor(loss) else loss))
    own_clock.mark(step)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.drop, self.down = nn.Linear(16, 32), nn.Dropout(0.1), nn.Linear(32, 16)

    def forward(self, x):
        return x + self.down(self.drop(F.gelu(self.up(x))))


class Net(nn.Module):
    def __init__(self, call=lambda block, x: block(x)):
        super().__init__()
        self.first, self.head = nn.Linear(8, 16), nn.Linear(16, 1)
        self.blocks = nn.ModuleList([Block(), Block()])
        self.call = call

    def forward(self, x):
        x = self.first(x)
        for block in self.blocks:
            x = self.call(block, x)
        return self.head(x)


class Generator(Net):
    pass


class Critic(nn.Sequential):
    pass


def batch(size=16):
    x = torch.randn(size, 8)
    return x, x.sum(1, keepdim=True).tanh()


def loss_of(model):
    x, y = batch()
    return F.mse_loss(model(x), y)


def train(model, steps, optimizer=None, first=0):
    optimizer = optimizer or torch.optim.AdamW(model.parameters())
    for step in range(first, first + steps):
        loss = loss_of(model)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        tell(step, loss)


@loop
def plain(steps):
    train(Net(), steps)


@loop
def data_parallel(steps):
    train(nn.DataParallel(Net()), steps)


@loop
def accumulate(steps):
    model = Net()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for step in range(steps):
        losses = [0.0]
        for _ in range(3):
            loss = loss_of(model) / 3
            loss.backward()
            losses.append(losses[-1] + loss.item())
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        schedule.step()
        model.zero_grad()
        tell(step, losses[-1])


class SlowSamples(Dataset):
    def __len__(self):
        return 40

    def __getitem__(self, index):
        time.sleep(0.004)
        x = torch.full([8], index / 40)
        return x, x[:1].sin()


def train_on(loader, steps):
    model = Net()
    optimizer = torch.optim.Adam(model.parameters())
    for epoch in range(steps // len(loader)):
        for step, (x, y) in enumerate(loader, epoch * len(loader)):
            optimizer.zero_grad()
            loss = F.mse_loss(model(x), y)
            loss.backward()
            optimizer.step()
            tell(step, loss)


@loop
def slow_loader(steps):
    train_on(DataLoader(SlowSamples(), 4, shuffle=True), steps)


@loop
def forked_workers(steps):
    train_on(DataLoader(SlowSamples(), 4, num_workers=1, multiprocessing_context="fork"), steps)


@loop
def spawned_workers(steps):
    options = {"multiprocessing_context": "spawn", "persistent_workers": True}
    train_on(DataLoader(SlowSamples(), 4, num_workers=1, **options), steps)


@loop
def evaluation(steps):
    model = Net()
    optimizer = torch.optim.Adam(model.parameters())
    for first in range(0, steps, 5):
        train(model.train(), 5, optimizer, first)
        model.eval()
        with torch.inference_mode():
            for x, _ in DataLoader(SlowSamples(), 20):
                model(x)


@loop
def gan(steps):
    generator, critic = Generator(), Critic(nn.Linear(1, 8), nn.ReLU(), nn.Linear(8, 1))
    optimizers = [torch.optim.Adam(each.parameters()) for each in (generator, critic)]
    for step in range(steps):
        noise, real = batch()
        fake = generator(noise)
        losses = {"Critic": (F.softplus(critic(fake.detach())) + F.softplus(-critic(real))).mean()}
        optimizers[1].zero_grad()
        losses["Critic"].backward()
        optimizers[1].step()
        losses["Generator"] = F.softplus(-critic(fake)).mean()
        optimizers[0].zero_grad()
        losses["Generator"].backward()
        optimizers[0].step()
        for name, loss in losses.items():
            tell(step, loss, f"loss/{name}")


@loop
def lbfgs(steps):
    model, (x, y) = Net().eval(), batch()
    optimizer = torch.optim.LBFGS(model.parameters(), lr=0.1, max_iter=3)

    def closure():
        optimizer.zero_grad()
        loss = F.mse_loss(model(x), y)
        loss.backward()
        return loss

    for step in range(steps):
        tell(step, optimizer.step(closure))


@loop
def by_hand(steps):
    model = Net()
    for step in range(steps):
        loss = loss_of(model)
        model.zero_grad()
        loss.backward()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter -= 0.01 * parameter.grad
        tell(step, loss)


@loop
def bare_tensors(steps):
    weights = torch.randn(8, 1, requires_grad=True)
    train(lambda x: x @ weights, steps, torch.optim.SGD([weights], lr=0.1))


@loop
def gradient_penalty(steps):
    model = Net()
    optimizer = torch.optim.Adam(model.parameters())
    for step in range(steps):
        x = batch()[0].requires_grad_()
        (slope,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
        loss = (slope - 1).square().mean()
        optimizer.zero_grad()
        torch.autograd.backward([loss])
        optimizer.step()
        tell(step, loss)


def train_scaled(steps, **options):
    model = Net()
    optimizer = torch.optim.Adam(model.parameters(), **options)
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**20)  # so the first steps overflow
    for step in range(steps):
        with torch.autocast("cpu", torch.float16):
            loss = loss_of(model)
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        tell(step, loss)
    assert scaler.get_scale() < 2.0**19


@loop
def grad_scaler(steps):
    train_scaled(steps)


@loop
def fused_grad_scaler(steps):
    train_scaled(steps, fused=True)


@loop
def checkpointing(steps):
    train(Net(lambda block, x: checkpoint(block, x, use_reentrant=False)), steps)


@loop
def reentrant_checkpointing(steps):
    train(Net(lambda block, x: checkpoint(block, x, use_reentrant=True)), steps)


@loop
def own_hooks(steps):
    model = Net()
    model.first.weight.register_hook(lambda gradient: -gradient)
    model.head.register_forward_hook(lambda module, inputs, output: 2 * output)
    optimizer = torch.optim.Adam(model.parameters())
    train(model, steps // 2, optimizer)
    model.head.bias.register_hook(torch.zeros_like)
    train(model, steps // 2, optimizer, steps // 2)


class Wrapping(torch.optim.Optimizer):
    """As a sharding optimizer does, it leaves some of its parameters to another one."""

    def __init__(self, parameters):
        super().__init__(parameters, {})
        self.inner = torch.optim.Adam(self.param_groups[0]["params"][::2])

    def step(self):
        self.inner.step()


@loop
def nested_optimizers(steps):
    model = Net()
    train(model, steps, Wrapping(model.parameters()))


@loop
def new_model_for_each_fold(steps):
    for first in range(0, steps, 5):
        train(Net(), 5, first=first)


@loop
def vectorized(steps):
    model = Net().eval()
    train(torch.func.vmap(model), steps, torch.optim.Adam(model.parameters()))


@loop
def counted_flops(steps):
    from torch.utils.flop_counter import FlopCounterMode

    model = Net()
    optimizer = torch.optim.SGD(model.parameters())
    with FlopCounterMode(display=False) as counter:
        train(model, steps - 1, optimizer)
    loss = loss_of(model) + counter.get_total_flops()
    loss.backward()
    optimizer.step()
    tell(steps - 1, loss)


def run_in_folder(name, steps):
    os.makedirs(name, exist_ok=True)
    os.chdir(name)
    with (
        open("losses.txt", "w") as file,
        open("errors.txt", "w") as errors,
        contextlib.redirect_stdout(file),
        contextlib.redirect_stderr(errors),
    ):
        run(name, steps)


def run(name, steps):
    torch.manual_seed(0)
    LOOPS[name](steps)
    own_clock.tell()


if __name__ == "__main__":
    names, steps = sys.argv[1].split(","), int(sys.argv[2])
    if len(names) == 1:
        run(names[0], steps)
    else:
        import torch._dynamo  # each child's first optimizer would

        for name in names:
            child = multiprocessing.get_context("fork").Process(
                None, run_in_folder, name, (name, steps)
            )
            child.start()
            child.join()
            assert child.exitcode == 0, name
