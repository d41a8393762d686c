"""Composer's monitors and ours, on the same model, data and optimizer."""

from collections import defaultdict

import pytest
import torch
from composer import Trainer, callbacks
from composer.loggers import InMemoryLogger
from composer.models import ComposerModel
from composer.optim import DecoupledAdamW
from harness import json_lines
from torchmetrics import MeanSquaredError

pytestmark = pytest.mark.filterwarnings("ignore")
BATCHES = 6


class Model(ComposerModel):
    """The twin of `healthy_twin_of_composers` in tests/loops/healthy.cpp."""

    def __init__(self):
        super().__init__()
        self.hidden, self.tanh, self.head = (
            torch.nn.Linear(5, 8),
            torch.nn.Tanh(),
            torch.nn.Linear(8, 3),
        )
        for each in self.parameters():
            each.data = (waves(each.numel()) / 2).view_as(each)
        self.error = MeanSquaredError()

    def forward(self, batch):
        return self.head(self.tanh(self.hidden(batch)))

    def loss(self, outputs, batch):
        return torch.nn.functional.mse_loss(outputs, batch[:, :3])

    def get_metrics(self, is_train=False):
        return {"loss": self.error}

    def eval_forward(self, batch, outputs=None):
        return outputs

    def update_metric(self, batch, outputs, metric):
        metric.update(outputs.detach(), batch[:, :3].contiguous())

    def flops_per_batch(self, batch):
        return 1000


def waves(count):
    return torch.arange(count).float().square().sin()


def composers(monitors, epochs=4, make_optimizer=lambda them: torch.optim.SGD(them, 0.3)):
    """Each metric's values by step, counted from 0 as ours are, and the number of steps."""
    model, log = Model(), InMemoryLogger()
    optimizer = make_optimizer(model.parameters())
    trainer = Trainer(
        model=model,
        train_dataloader=torch.utils.data.DataLoader(waves(BATCHES * 20).view(-1, 5), batch_size=4),
        optimizers=optimizer,
        schedulers=torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9),
        step_schedulers_every_batch=True,
        max_duration=f"{epochs}ep",
        device="cpu",
        progress_bar=False,
        callbacks=monitors,
        loggers=log,
    )
    trainer.fit()
    trainer.close()
    values = {
        name: {at.batch.value: float(value) for at, value in each}
        for name, each in log.data.items()
    }
    return values, trainer.state.timestamp.batch.value


def ours(box, monitors, steps=4 * BATCHES):
    box.train({"callbacks": monitors}, program=("loops", "healthy_twin_of_composers", steps))
    values = defaultdict(dict)
    for line in json_lines(box / "r/metrics.jsonl"):
        values[line["name"]][line["step"]] = line["value"]
    return values


def named(values, *starts):
    return {name for name in values if name.startswith(starts)}


def test_learning_rates_and_gradient_norms(box):
    theirs, _ = composers([callbacks.LRMonitor(), callbacks.OptimizerMonitor(batch_log_interval=5)])
    mine = ours(box, {"lr_monitor": {}, "optimizer_monitor": {"batch_log_interval": 5}})
    assert named(mine, "lr-", "l2_norm/grad") == named(theirs, "lr-", "l2_norm/")
    for name in named(theirs, "l2_norm/"):
        assert {step + 1: value for step, value in mine[name].items()} == pytest.approx(
            theirs[name], rel=1e-4
        )
    # After a step, Composer logs the rate of the next one.
    for step in range(1, 4 * BATCHES):
        assert mine["lr-SGD/group0"][step] == pytest.approx(theirs["lr-SGD/group0"][step])
    with_adam, _ = composers([callbacks.OptimizerMonitor()], make_optimizer=DecoupledAdamW)
    assert named(mine, "l2_norm/param") == named(with_adam, "l2_norm/param") != set()


def test_activations(box):
    theirs, _ = composers([callbacks.ActivationMonitor("10ba", ["head"])])
    mine = ours(box, {"activation_monitor": {"interval": "10ba", "ignore_module_types": ["head"]}})
    names = {
        name for name in named(theirs, "activations/") if name.endswith(".0") and "/_" not in name
    }
    assert named(mine, "activations/") == names != set()
    for name in names:
        # Composer takes an output apart into its samples.
        parts = [name] if "_input" in name else [f"{name[:-1]}{sample}" for sample in range(4)]
        means = {
            step: sum(theirs[part][step] for part in parts) / len(parts) for step in theirs[name]
        }
        assert mine[name] == pytest.approx(means, rel=1e-3, abs=1e-6)


def test_throughput_and_time_left(box):
    monitors = [callbacks.SpeedMonitor(5, 1e6, "seconds"), callbacks.RuntimeEstimator(2, "seconds")]
    theirs, _ = composers(monitors)
    speed = {
        "window_size": 5,
        "gpu_flops_available": 1e6,
        "flops_per_batch": 1000,
        "time_unit": "seconds",
    }
    estimate = {"skip_batches": 2, "time_unit": "seconds", "max_duration": "4ep"}
    config = {"callbacks": {"speed_monitor": speed, "runtime_estimator": estimate}}
    box.train(config | {"variables": {"epochs": 4, "batches": BATCHES, "sleep_ms": 1}})
    mine = defaultdict(dict)
    for line in json_lines(box / "r/metrics.jsonl"):
        mine[line["name"]][line["step"] + 1] = line["value"]
    # Composer also logs its position under time/, and this model has no tokens.
    names = named(theirs, "throughput/", "time/train", "time/val", "time/total", "time/remaining")
    assert {name for name in named(mine, "throughput/", "time/") if "tokens" not in name} == {
        *names,
        "time/remaining_seconds",
    }
    for name in names:
        assert mine[name].keys() == theirs[name].keys(), name
    for values in (mine, theirs):
        rate = 5 / (values["time/train"][20] - values["time/train"][15])
        expected = {"batches_per_sec": rate, "samples_per_sec": 4 * rate, "device/mfu": rate / 1000}
        assert {name: values[f"throughput/{name}"][20] for name in expected} == pytest.approx(
            expected
        )
        assert values["time/remaining_estimate"][24] == 0


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("early_stopper", {"patience": "3ba"}),
        ("early_stopper", {"patience": "7ba", "min_delta": 0.05}),
        ("early_stopper", {"patience": "4ba", "comp": "gt"}),
        ("threshold_stopper", {"threshold": 0.25, "stop_on_batch": True}),
    ],
)
def test_the_stoppers_stop_at_the_same_step(box, name, options):
    options |= {"monitor": "loss", "dataloader_label": "train"}
    kind = callbacks.EarlyStopper if name == "early_stopper" else callbacks.ThresholdStopper
    _, steps = composers([kind(**options)], epochs=10)
    assert len(ours(box, {name: options | {"exit": True}}, 60)["loss"]) == steps < 60
