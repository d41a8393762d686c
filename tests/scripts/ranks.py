"""Two ranks of DistributedDataParallel: under torchrun, or with a port, started by this script."""

import os
import sys

import quick_torch  # noqa: F401
import torch
import torch.distributed as dist
from loops import Net, loss_of


def train(rank=None, port=None):
    meeting = {"init_method": f"tcp://127.0.0.1:{port}", "rank": rank, "world_size": 2}
    dist.init_process_group("gloo", **(meeting if port else {}))
    torch.manual_seed(dist.get_rank())
    model = Net()
    optimizer = torch.optim.Adam(model.parameters())
    model = torch.nn.parallel.DistributedDataParallel(model)
    with open(f"losses{dist.get_rank()}.txt", "w") as file:
        for step in range(20):
            if os.environ.get("FAILS") and (step, dist.get_rank()) == (7, 1):
                raise OSError("a shard is missing")  # fails
            loss = loss_of(model)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            print(step, "loss", repr(loss.item()), file=file)
    dist.destroy_process_group()


if __name__ == "__main__":
    if len(sys.argv) > 1:
        torch.optim.SGD(Net().parameters())  # the parent is no rank, whatever it makes
        torch.multiprocessing.start_processes(train, (sys.argv[1],), 2, start_method="fork")
    else:
        train()
