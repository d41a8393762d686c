"""For torchrun: waiting_ranks.py WRAPPER CASE, where WRAPPER is ddp or fsdp."""

import sys
import time

import quick_torch  # noqa: F401
import torch
import torch.distributed as dist
import torch.nn.functional as F
from mistakes import CENTRES, batch
from programs import network, update
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

WRAPPER, CASE = sys.argv[1:]


def read_shard():
    time.sleep(0.05 if CASE == "one_slow" and dist.get_rank() == 1 else 0)  # one_slow
    return batch()


dist.init_process_group("gloo")
torch.manual_seed(0)
CENTRES.normal_()
model = network()
if CASE == "cut_off":
    model.act.register_forward_hook(lambda module, inputs, output: output.detach())
if CASE == "dead":
    torch.nn.init.constant_(model.body.bias, -100)
if WRAPPER == "ddp":
    model = torch.nn.parallel.DistributedDataParallel(model)
else:
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    for module in (model.body, model.head, model):
        fully_shard(module, mesh=mesh)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
torch.manual_seed(dist.get_rank())
with open(f"losses{dist.get_rank()}.txt", "w") as file:
    for step in range(100):
        inputs, labels = read_shard()
        loss = F.cross_entropy(model(inputs), labels)
        if CASE == "nan_update" and step == 50:
            optimizer.param_groups[0]["lr"] = float("nan")
        update(optimizer, loss)
        print(step, "loss", repr(loss.item()), file=file)
dist.destroy_process_group()
