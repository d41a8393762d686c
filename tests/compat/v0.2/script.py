"""A script that uses the Python API of release 0.2, with the config c.yaml."""

import looptap
import torch
from looptap_dump import DumpContext, load


@looptap.span("load", "data")
def batch():
    return torch.ones(4, 2)


def tell(event: looptap.Event):
    counts = event.epoch, event.batch, event.batch_in_epoch, event.sample, event.token
    print(event.name, *counts, isinstance(event.args, dict))


def train(api):
    """A run and the module have the same functions."""
    api.watch(model, name="net")
    api.watch(torch.ones(1, requires_grad=True), name="scale")
    api.on("epoch_end", tell, name="tell", guard=True)
    with api.epoch(batches=2):
        for _ in range(2):
            with api.step() as step, api.span(name="work", category="mine"):
                assert isinstance(step, looptap.Scope)
                step.count(samples=4, tokens=8)
                optimizer.zero_grad()
                loss = model(batch()).sum()
                loss.backward()
                optimizer.step()
                api.log(name="mine", value=loss)
    assert not api.should_stop()


model = torch.nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
with looptap.Run("c.yaml", section="", experiment="", set=["run_name=first"]) as run:
    train(run)
run = looptap.Run(config="c.yaml", set=["run_name=second"])
train(looptap)
run.close()
print(run.name, run.folder.is_absolute())

with DumpContext("dumps", model) as dump, dump.step():
    model(batch())
assert load("dumps")
assert isinstance(looptap.span("a"), looptap.Span)
assert issubclass(looptap.ConfigError, looptap.Error)
