"""Jobs of two ranks, for torchrun: rank_mistakes.py NAME... [STEPS]. FIXED=1 puts a mistake right.

Each rank prints its losses, and at the end the sum of its weights' squares.
"""

import sys

import quick_torch  # noqa: F401
import torch
import torch.distributed as dist
import torch.nn.functional as F
from mistakes import batch, cross_entropy_of, is_fixed, network, run, tell, update
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import SGD

CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def seed_by_rank():
    torch.manual_seed(1 + dist.get_rank())


def average(tensors):
    for each in tensors:
        dist.all_reduce(each)
        each.div_(dist.get_world_size())


def train(steps, model):
    optimizer = SGD(model.parameters(), 0.1)
    for _ in range(steps):
        update(optimizer, cross_entropy_of(model)(*batch()))
    return model


def train_by_hand(steps, model, averaged):
    optimizer = SGD(model.parameters(), 0.1)
    for _ in range(steps):
        optimizer.zero_grad()
        loss = cross_entropy_of(model)(*batch())
        loss.backward()
        average(each.grad for each in averaged)
        optimizer.step()
        tell(loss)
    return model


@case
def wrapper_skipped(steps):
    model = DistributedDataParallel(network())
    seed_by_rank()
    return train(steps, model if is_fixed() else model.module)


@case
def parameter_not_reduced(steps):
    model = network()
    seed_by_rank()
    averaged = [*model.body.parameters(), model.head.weight]
    return train_by_hand(steps, model, list(model.parameters()) if is_fixed() else averaged)


@case
def different_start(steps):
    seed_by_rank()
    model = network()
    if is_fixed():
        for each in model.parameters():
            dist.broadcast(each.data, 0)
    return train_by_hand(steps, model, list(model.parameters()))


@case
def same_data(steps):
    model = DistributedDataParallel(network())
    if is_fixed():
        seed_by_rank()
    return train(steps, model)


# The rest are sound.


@case
def data_parallel(steps):
    model = DistributedDataParallel(network())
    seed_by_rank()
    return train(steps, model)


@case
def own_buffers(steps):
    """Each rank keeps the statistics of its own batches."""
    model = DistributedDataParallel(network(norm=True), forward_sync_buffers=False)
    seed_by_rank()
    return train(steps, model)


@case
def local_sgd(steps):
    model = network()
    optimizer = SGD(model.parameters(), 0.1)
    seed_by_rank()
    for step in range(steps):
        update(optimizer, cross_entropy_of(model)(*batch()))
        if step % 8 == 7:
            average(each.data for each in model.parameters())
    return model


class SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(context, part):
        whole = part.clone()
        dist.all_reduce(whole)
        return whole

    @staticmethod
    def backward(context, gradient):
        return gradient


@case
def tensor_parallel(steps):
    """Each rank has half of the hidden units. Both see the same batches, and have the same loss."""
    seed_by_rank()
    shard = nn.Sequential(nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 10, bias=False))
    optimizer = SGD(shard.parameters(), 0.1)
    torch.manual_seed(3)
    for _ in range(steps):
        x, y = batch()
        update(optimizer, F.cross_entropy(SumOverRanks.apply(shard(x)), y))
    return shard


@case
def pipeline(steps):
    """The stages have the same names and shapes. Both draw each batch, but only one has a loss."""
    seed_by_rank()
    stage = network(32)
    optimizer = SGD(stage.parameters(), 0.1)
    torch.manual_seed(3)
    for _ in range(steps):
        (x, y), received = batch(), torch.empty(64, 32)
        optimizer.zero_grad()
        if dist.get_rank() == 0:
            hidden = stage(x)
            dist.send(hidden.detach(), 1)
            dist.recv(received, 1)
            hidden.backward(received)
        else:
            dist.recv(received, 0)
            loss = F.cross_entropy(stage(received.requires_grad_()), y)
            loss.backward()
            dist.send(received.grad, 0)
            tell(loss)
        optimizer.step()
    return stage


if __name__ == "__main__":
    names = sys.argv[1:]
    steps = int(names.pop()) if names[-1].isdigit() else 100
    # The ranks share their output, so each line is written whole.
    sys.stdout.reconfigure(line_buffering=True, write_through=False)
    dist.init_process_group("gloo")
    for name in names:
        weights = sum(each.square().sum().item() for each in run(CASES[name], steps).parameters())
        print(f"rank {dist.get_rank()} weights {weights!r}")
    dist.destroy_process_group()
