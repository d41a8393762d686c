"""Scripts that only run a model, use threads, or train several models in turn."""

import queue
import threading
import time

import torch
import torch.nn.functional as F
from mistakes import batch, main, tell
from torch import nn
from torch.optim import SGD

CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def network():
    model = nn.Sequential()
    model.body, model.act, model.head = nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 10)
    return model


def update(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def train(model, optimizer, steps, source=batch):
    for _ in range(steps):
        inputs, labels = source()
        loss = F.cross_entropy(model(inputs), labels)
        update(optimizer, loss)
        tell(loss)


def fit(steps, rate=0.1, model=None, source=batch):
    model = model or network()
    train(model, SGD(model.parameters(), rate), steps, source)
    return model


@case
def serve(calls):
    model = network().eval()
    with torch.inference_mode():
        for call in range(calls):
            inputs = batch()[0]
            model((inputs - 100).log() if call == 100 else inputs)  # serve


@case
def generate(calls):
    model = network().eval()
    with torch.no_grad():
        for call in range(calls):
            (model if call % 30 == 0 else model.__call__)(batch()[0])


@case
def scripted(steps):
    model = network()
    model.body.register_parameter("spare", nn.Parameter(torch.ones(2, 2)))
    fit(steps, model=torch.jit.script(model))


@case
def early_steps_differ(steps):
    model = network()
    optimizer = SGD(model.parameters(), 0.1)
    for step in range(steps):
        train(model, optimizer, 1)
        time.sleep(0.03 if step >= 20 else 0)  # early_steps_differ


@case
def loader_thread(steps):
    def fetch():
        time.sleep(0.01)  # loader_thread
        return batch()

    batches = queue.Queue(2)
    threading.Thread(target=lambda: [batches.put(fetch()) for _ in range(steps)]).start()
    fit(steps, source=batches.get)


@case
def longer_episodes(episodes):
    model = network()
    optimizer = SGD(model.parameters(), 0.001)
    for episode in range(episodes):
        losses = []
        for _ in range(5 + episode):
            time.sleep(0.005)  # longer_episodes
            inputs, labels = batch(1)
            losses.append(F.cross_entropy(model(inputs), labels))
        update(optimizer, sum(losses) / len(losses))


@case
def many_models(steps):
    for trial in range(60):
        model = network()
        if trial == 59:
            model.act.register_forward_hook(lambda module, inputs, output: output.detach())
        fit(steps // 60, model=model)


@case
def same_fault_in_each_model(steps):
    for _ in range(6):
        model = network()
        model.act.register_forward_hook(lambda module, inputs, output: output.detach())
        fit(steps // 6, model=model)


@case
def failed_trial(steps):
    return [fit(30, rate=1e4), fit(steps - 30)]


@case
def rate_finder(steps):
    model = network()
    optimizer = SGD(model.parameters(), 1e-5)
    for step in range(100):
        optimizer.param_groups[0]["lr"] = 1e-5 * 10 ** (step / 14)
        train(model, optimizer, 1)
    fit(steps - 100)


@case
def pause(steps):
    fit(steps // 2)
    time.sleep(3)
    fit(steps // 2)


@case
def folds(steps):
    for _ in range(3):
        model = nn.Linear(32, 1)
        optimizer = SGD(model.parameters(), 0.02)
        for _ in range(steps // 3):
            inputs = torch.randn(64, 32)
            targets = inputs.sum(1, keepdim=True) + 0.1 * torch.randn(64, 1)
            update(optimizer, F.mse_loss(model(inputs), targets))


@case
def delayed_actor(iterations):
    critic, actor = ((each, SGD(each.parameters(), 0.1)) for each in (network(), network()))
    scalar = torch.ones(1, requires_grad=True)
    scalar_optimizer = SGD([scalar], 0.001)
    for iteration in range(iterations):
        train(*critic, 1)
        for _ in range(2 if iteration % 2 else 0):
            train(*actor, 1)
            update(scalar_optimizer, scalar.square().sum())


@case
def rollout_in_eval_mode(steps):
    model = network()
    optimizer = SGD(model.parameters(), 0.1)
    for _ in range(steps // 20):
        model.eval()
        with torch.no_grad():
            for _ in range(500):
                model(batch(1)[0]).softmax(1).multinomial(1).item()
        model.train()
        train(model, optimizer, 20)


@case
def unused_dropout(steps):
    model = network()
    model.body.dropouts = nn.ModuleList(nn.Dropout(0.1) for _ in range(6))
    fit(steps, model=model)


class Growing(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.late, self.calls = network(), nn.Linear(32, 10), 0

    def forward(self, x):
        self.calls += 1
        return self.body(x) + self.late(x) if self.calls > 20 else self.body(x)


@case
def late_module(steps):
    fit(steps, model=Growing())


if __name__ == "__main__":
    main(CASES)
