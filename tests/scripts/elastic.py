"""For an elastic torchrun: it trains while it is alone, and for 30 steps with a second node."""

import itertools
import time

import quick_torch  # noqa: F401
import torch
import torch.distributed as dist

dist.init_process_group("gloo")
torch.manual_seed(1)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for _ in itertools.count() if dist.get_world_size() == 1 else range(30):
    optimizer.zero_grad()
    model(torch.ones(4) + dist.get_rank()).square().sum().backward()
    optimizer.step()
    time.sleep(0.01)
print("rank", dist.get_rank(), "ends with", model.module.weight.sum().item())
dist.destroy_process_group()
