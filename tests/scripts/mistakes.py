"""Loops with one everyday mistake each: mistakes.py NAME... [STEPS]. FIXED=1 puts it right.

tests/support/mistake_suite.py says which rule each breaks. A comment with the loop's name marks the
line that a finding should give.
"""

import copy
import itertools
import os
import sys

import own_clock
import quick_torch  # noqa: F401
import torch
import torch.nn.functional as F
from torch import nn
from torch.optim import SGD, Adam, lr_scheduler
from torch.utils.data import DataLoader, TensorDataset

CASES = {}
CENTRES = torch.empty(10, 32)
PATTERNS = torch.rand(4, 1, 8, 8, generator=torch.Generator().manual_seed(1))
step_numbers = itertools.count()


def case(function):
    CASES[function.__name__] = function
    return function


def is_fixed():
    return "FIXED" in os.environ


def tell(loss):
    print(next(step_numbers), "loss", repr(loss.item()))
    own_clock.mark()


def batch(size=64, noise=1.5):
    labels = torch.randint(10, (size,))
    return CENTRES[labels] + noise * torch.randn(size, 32), labels


def images(size=16):
    """Of four classes, with pixels from 0 to 1."""
    labels = torch.randint(4, (size,))
    return 0.7 * PATTERNS[labels] + 0.3 * torch.rand(size, 1, 8, 8), labels


def text():
    """Token ids, and the token that follows each."""
    tokens = (torch.randint(300, (8, 1)) + torch.arange(7)) % 300
    return tokens[:, :-1], tokens[:, 1:]


def network(outputs=10, norm=False):
    model = nn.Sequential()
    model.body = nn.Linear(32, 64)
    if norm:
        model.norm = nn.BatchNorm1d(64)
        model.drop = nn.Dropout(0.5)
    model.act = nn.ReLU()
    model.head = nn.Linear(64, outputs)
    return model


def regressor(inputs=8):
    layers = nn.Linear(inputs, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 1)
    return nn.Sequential(*layers)


def relu_stack():
    layers = nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10)
    return nn.Sequential(*layers)


def cnn(norm=False):
    first = [nn.Conv2d(1, 8, 3), *([nn.BatchNorm2d(8)] if norm else [])]
    return nn.Sequential(*first, nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(72, 4))


class Recurrent(nn.Module):
    """Reads 32 features as four moments of eight."""

    def __init__(self, outputs=10):
        super().__init__()
        self.rnn, self.head = nn.GRU(8, 16, batch_first=True), nn.Linear(16, outputs)

    def forward(self, x):
        return self.head(self.rnn(x.view(-1, 4, 8))[1][0])


def transformer(dropout=0.1):
    layer = nn.TransformerEncoderLayer(16, 2, 32, dropout, batch_first=True)
    return nn.Sequential(nn.Embedding(300, 16), layer, nn.Linear(16, 300))


def sgd(parameters, rate=0.01):
    return SGD(parameters, rate, momentum=0.9)


def update(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    tell(loss)


def fit(steps, model, optimizer, loss_of, update=update, batch=batch):
    """In epochs of 30 steps, each followed by an evaluation. The rate falls after every fourth."""
    scheduler = lr_scheduler.StepLR(optimizer, 4, 0.1)
    for step in range(steps):
        update(optimizer, loss_of(*batch()))
        if step % 30 == 29:
            scheduler.step()
            model.eval()
            with torch.no_grad():
                loss_of(*batch(1000))
            model.train()


def cross_entropy_of(model):
    return lambda x, y: F.cross_entropy(model(x), y)


# The loss gets the wrong kind of value.


@case
def softmax_twice(steps):
    def loss_of(x, y):
        scores = model(x) if is_fixed() else model(x).softmax(1)
        return F.cross_entropy(scores, y)  # softmax_twice

    model = network()
    fit(steps, model, sgd(model.parameters()), loss_of)


@case
def softmax_layer(steps):
    model = cnn().append(nn.Identity() if is_fixed() else nn.Softmax(1))
    criterion, optimizer = nn.CrossEntropyLoss(), Adam(model.parameters(), 0.003)
    for _ in range(steps):
        x, y = images()
        update(optimizer, criterion(model(x), y))  # softmax_layer


@case
def softmax_twice_by_hand(steps):
    model = transformer()
    optimizer = Adam(model.parameters(), 0.01)
    for _ in range(steps):
        x, y = text()
        output = model(x) if is_fixed() else F.softmax(model(x), -1)
        loss = -output.log_softmax(-1).gather(2, y[..., None]).mean()  # softmax_twice_by_hand
        update(optimizer, loss)


@case
def sigmoid_twice(steps):
    def loss_of(x, y):
        logits = model(x)[:, 0] if is_fixed() else model(x)[:, 0].sigmoid()
        return F.binary_cross_entropy_with_logits(logits, (y < 5).float())  # sigmoid_twice

    model = network(1)
    fit(steps, model, sgd(model.parameters()), loss_of)


@case
def sigmoid_layer(steps):
    model = nn.Sequential(Recurrent(1), nn.Sigmoid())
    criterion = nn.BCELoss() if is_fixed() else nn.BCEWithLogitsLoss()
    optimizer = Adam(model.parameters(), 0.01)
    for _ in range(steps):
        x, y = batch()
        update(optimizer, criterion(model(x).squeeze(1), (y < 5).float()))  # sigmoid_layer


@case
def scores_for_nll(steps):
    model = Recurrent()
    criterion = nn.CrossEntropyLoss() if is_fixed() else nn.NLLLoss()
    optimizer = Adam(model.parameters(), 0.01)
    for _ in range(steps):
        x, y = batch()
        update(optimizer, criterion(model(x), y))  # scores_for_nll


@case
def probabilities_for_nll(steps):
    model = cnn()
    optimizer = Adam(model.parameters(), 0.003)
    for _ in range(steps):
        x, y = images()
        output = F.log_softmax(model(x), 1) if is_fixed() else F.softmax(model(x), 1)
        update(optimizer, F.nll_loss(output, y))  # probabilities_for_nll


@case
def probabilities_for_kl(steps):
    student = network()
    optimizer = Adam(student.parameters(), 0.003)
    for _ in range(steps):
        x, _ = batch()
        wanted, scores = (x @ CENTRES.T / 8).softmax(1), student(x) / 2
        output = scores.log_softmax(1) if is_fixed() else scores.softmax(1)
        update(optimizer, F.kl_div(output, wanted, reduction="batchmean"))  # probabilities_for_kl


@case
def scores_for_kl(steps):
    student, criterion = network(), nn.KLDivLoss(reduction="batchmean")
    optimizer = Adam(student.parameters())
    for _ in range(steps):
        x, _ = batch()
        output = student(x).log_softmax(1) if is_fixed() else student(x)
        update(optimizer, criterion(output, (x @ CENTRES.T / 8).softmax(1)))  # scores_for_kl


@case
def softmax_over_batch(steps):
    model = network()
    optimizer = sgd(model.parameters())
    for _ in range(steps):
        x, y = batch()
        loss = F.nll_loss(F.log_softmax(model(x), 1 if is_fixed() else 0), y)  # softmax_over_batch
        update(optimizer, loss)


# Prediction and target broadcast.


@case
def broadcast(steps):
    def loss_of(x, y):
        output = model(x)[:, 0] if is_fixed() else model(x)
        return (output - y).square().mean()  # broadcast

    model = network(1)
    fit(steps, model, sgd(model.parameters()), loss_of)


@case
def broadcast_in_mse(steps):
    model = Recurrent(1)
    optimizer = Adam(model.parameters(), 0.01)
    for _ in range(steps):
        x = torch.randn(32, 32)
        y = x[:, -8:].mean(1, keepdim=is_fixed())
        update(optimizer, F.mse_loss(model(x), y))  # broadcast_in_mse


@case
def broadcast_in_huber(steps):
    """The value of an action, as in Q-learning. Here the target has the extra dimension."""
    values, criterion = network(2), nn.SmoothL1Loss()
    optimizer = Adam(values.parameters(), 0.003)
    for _ in range(steps):
        states, actions = torch.randn(48, 32), torch.randint(2, (48, 1))
        rewards = states.gather(1, actions)
        chosen = values(states).gather(1, actions).squeeze(1)
        loss = criterion(chosen, rewards[:, 0] if is_fixed() else rewards)  # broadcast_in_huber
        update(optimizer, loss)


@case
def broadcast_advantages(steps):
    actor, critic = network(), network(1)
    optimizer = Adam([*actor.parameters(), *critic.parameters()], 0.003)
    for _ in range(steps):
        states, best = batch()
        policy = torch.distributions.Categorical(logits=actor(states))
        actions = policy.sample()
        errors = (actions == best).float()[:, None] - critic(states)
        advantages = errors.detach()[:, 0] if is_fixed() else errors.detach()
        actor_loss = -(policy.log_prob(actions) * advantages).mean()  # broadcast_advantages
        update(optimizer, actor_loss + errors.square().mean())


# An update uses old gradients.


@case
def no_zero_grad(steps):
    def update(optimizer, loss):
        if is_fixed():
            optimizer.zero_grad()
        loss.backward()
        optimizer.step()  # no_zero_grad
        tell(loss)

    model = network()
    fit(steps, model, sgd(model.parameters()), cross_entropy_of(model), update)


@case
def zero_grad_each_epoch(steps):
    model = cnn()
    optimizer = Adam(model.parameters(), 0.003)
    for step in range(steps):
        if is_fixed() or step % 30 == 0:
            optimizer.zero_grad()
        loss = cross_entropy_of(model)(*images())
        loss.backward()
        optimizer.step()  # zero_grad_each_epoch
        tell(loss)


@case
def one_optimizer_not_cleared(steps):
    model = Recurrent()
    of_rnn, of_head = Adam(model.rnn.parameters(), 0.01), Adam(model.head.parameters(), 0.01)
    for _ in range(steps):
        (model if is_fixed() else of_head).zero_grad()
        loss = cross_entropy_of(model)(*batch())
        loss.backward()
        of_rnn.step()  # one_optimizer_not_cleared
        of_head.step()
        tell(loss)


@case
def stale_by_hand(steps):
    model = network()
    for _ in range(steps):
        loss = cross_entropy_of(model)(*batch())
        loss.backward()
        with torch.no_grad():
            for weight in model.parameters():
                weight -= 0.05 * weight.grad  # stale_by_hand
                if is_fixed():
                    weight.grad.zero_()
        tell(loss)


# Parameters get gradients and never change.


@case
def layer_left_out(steps):
    model = network()
    optimizer = sgd((model if is_fixed() else model.body).parameters())
    fit(steps, model, optimizer, lambda x, y: F.cross_entropy(model(x), y))  # layer_left_out


@case
def group_left_out(steps):
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.backbone = nn.Sequential(nn.Linear(16, 64), nn.ReLU())
            self.reduce, self.head = nn.Linear(64, 16), nn.Linear(16, 1)

        def forward(self, x):
            return self.head(self.reduce(self.backbone(x)))  # group_left_out

    model = Net()
    groups = [{"params": model.backbone.parameters(), "lr": 1e-3}]
    groups.append({"params": model.head.parameters()})
    if is_fixed():
        groups.append({"params": model.reduce.parameters()})
    optimizer = sgd(groups)
    for _ in range(steps):
        x = torch.randn(64, 16)
        update(optimizer, F.mse_loss(model(x), x.mean(1, keepdim=True)))


@case
def plain_list(steps):
    class Stack(nn.Module):
        def __init__(self):
            super().__init__()
            layers = [nn.Linear(32, 32) for _ in range(2)]
            self.layers = nn.ModuleList(layers) if is_fixed() else layers
            self.head = nn.Linear(32, 10)

        def forward(self, x):
            for layer in self.layers:
                x = layer(x).relu()  # plain_list
            return self.head(x)

    model = Stack()
    fit(steps, model, Adam(model.parameters(), 0.003), cross_entropy_of(model))


@case
def head_replaced(steps):
    model = network()
    optimizer = sgd(model.parameters())
    model.head = nn.Linear(64, 10)
    if is_fixed():
        optimizer = sgd(model.parameters())
    fit(steps, model, optimizer, lambda x, y: F.cross_entropy(model(x), y))  # head_replaced


@case
def model_copied(steps):
    original = cnn()
    optimizer = Adam(original.parameters(), 0.003)
    model = copy.deepcopy(original)
    if is_fixed():
        optimizer = Adam(model.parameters(), 0.003)
    for _ in range(steps):
        x, y = images()
        update(optimizer, F.cross_entropy(model(x), y))  # model_copied


@case
def no_step(steps):
    model = network()
    optimizer = sgd(model.parameters())
    for _ in range(steps):
        optimizer.zero_grad()
        loss = cross_entropy_of(model)(*batch())
        loss.backward()  # no_step
        if is_fixed():
            optimizer.step()
        tell(loss)


# The calls come in the wrong order.


@case
def zero_before_step(steps):
    model = network(norm=True)
    optimizer = SGD(model.parameters(), 0.1)
    for _ in range(steps):
        loss = cross_entropy_of(model)(*batch())
        loss.backward()
        if not is_fixed():
            optimizer.zero_grad()  # zero_before_step
        optimizer.step()
        if is_fixed():
            optimizer.zero_grad()
        tell(loss)


@case
def clip_before_backward(steps):
    model = Recurrent()
    optimizer = Adam(model.parameters(), 0.01)
    for _ in range(steps):
        optimizer.zero_grad()
        loss = cross_entropy_of(model)(*batch())
        if not is_fixed():
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)  # clip_before_backward
        loss.backward()
        if is_fixed():
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        tell(loss)


@case
def clip_after_step(steps):
    model = transformer()
    optimizer = Adam(model.parameters(), 0.01)
    for _ in range(steps):
        x, y = text()
        loss = F.cross_entropy(model(x).flatten(0, 1), y.flatten())
        optimizer.zero_grad()
        loss.backward()
        if is_fixed():
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        if not is_fixed():
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)  # clip_after_step
        tell(loss)


@case
def clip_values_after_step(steps):
    model = network()
    optimizer = sgd(model.parameters())
    for _ in range(steps):
        loss = cross_entropy_of(model)(*batch())
        loss.backward()
        if is_fixed():
            nn.utils.clip_grad_value_(model.parameters(), 0.05)
        optimizer.step()
        if not is_fixed():
            nn.utils.clip_grad_value_(model.parameters(), 0.05)  # clip_values_after_step
        optimizer.zero_grad()
        tell(loss)


@case
def clip_before_unscale(steps):
    model, scaler = network(), torch.amp.GradScaler("cpu")
    optimizer = sgd(model.parameters())
    for _ in range(steps):
        optimizer.zero_grad()
        loss = cross_entropy_of(model)(*batch())
        scaler.scale(loss).backward()
        if is_fixed():
            scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)  # clip_before_unscale
        scaler.step(optimizer)
        scaler.update()
        tell(loss)


# The model is in the wrong mode.


@case
def no_train(steps):
    model = network(norm=True)
    optimizer = sgd(model.parameters())
    for step in range(steps):
        x, y = batch()
        update(optimizer, F.cross_entropy(model(x), y))  # no_train
        if step % 30 == 29:
            model.eval()
            with torch.no_grad():
                cross_entropy_of(model)(*batch(1000))
            if is_fixed():
                model.train()


@case
def loaded_in_eval_mode(steps):
    """Libraries hand out their pretrained models in eval mode."""
    model = transformer().eval()
    if is_fixed():
        model.train()
    optimizer = Adam(model.parameters(), 0.01)
    for _ in range(steps):
        x, y = text()
        update(optimizer, F.cross_entropy(model(x).transpose(1, 2), y))  # loaded_in_eval_mode


@case
def no_eval(steps):
    model = network(norm=True)
    optimizer = sgd(model.parameters())
    for step in range(steps):
        model.train()
        update(optimizer, cross_entropy_of(model)(*batch()))
        if step % 30 == 29:
            if is_fixed():
                model.eval()
            with torch.no_grad():
                x, y = batch(1000)
                F.cross_entropy(model(x), y).item()  # no_eval


@case
def no_eval_with_batch_norm(steps):
    model = cnn(norm=True)
    optimizer = sgd(model.parameters())
    for step in range(steps):
        model.train()
        update(optimizer, cross_entropy_of(model)(*images()))
        if step % 50 == 49:
            if is_fixed():
                model.eval()
            with torch.inference_mode():
                for x, y in (images() for _ in range(4)):
                    (model(x).argmax(1) == y).sum().item()  # no_eval_with_batch_norm


@case
def dropout_ignores_mode(steps):
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.body, self.head = nn.Linear(32, 64), nn.Linear(64, 10)

        def forward(self, x):
            mode = {"training": self.training} if is_fixed() else {}
            return self.head(F.dropout(self.body(x).relu(), 0.5, **mode))  # dropout_ignores_mode

    model = Net()
    fit(steps, model, sgd(model.parameters()), cross_entropy_of(model))


# Graphs are built for nothing.


def learn_from_rollout(model, optimizer, states, values):
    x = torch.cat(states)
    y = 0.5 * torch.cat(values).detach() + x.sum(1, keepdim=True)
    for _ in range(4):
        update(optimizer, F.mse_loss(model(x), y))


@case
def rollout_with_graph(steps):
    """Plays 4,000 moves one at a time, and then makes four updates."""
    model = regressor()
    optimizer = Adam(model.parameters())
    for _ in range(steps // 4):
        states = torch.rand(4000, 8).split(1)
        with torch.set_grad_enabled(not is_fixed()):
            values = [model(state) for state in states]  # rollout_with_graph
        learn_from_rollout(model, optimizer, states, values)


@case
def evaluation_with_graph(steps):
    model = cnn(norm=True)
    optimizer = sgd(model.parameters())
    for step in range(steps):
        update(optimizer, cross_entropy_of(model)(*images()))
        if step % 50 == 49:
            model.eval()
            with torch.set_grad_enabled(not is_fixed()):
                for x, y in (images() for _ in range(20)):
                    F.cross_entropy(model(x), y).item()  # evaluation_with_graph
            model.train()


# The inputs are on the wrong scale.


@case
def raw_inputs(steps):
    def loss_of(x, y):
        raw = 40 * x + 128
        return F.cross_entropy(model((raw - 128) / 40 if is_fixed() else raw), y)  # raw_inputs

    model = network()
    fit(steps, model, sgd(model.parameters()), loss_of)


@case
def raw_regression_inputs(steps):
    model = regressor()
    optimizer = Adam(model.parameters(), 0.01)
    for _ in range(steps):
        x = torch.rand(64, 8)
        output = model(x if is_fixed() else 255 * x)  # raw_regression_inputs
        update(optimizer, (output - x.sum(1, keepdim=True)).square().mean())


@case
def raw_pixels(steps):
    model = cnn()
    optimizer = sgd(model.parameters(), 0.03)
    for _ in range(steps):
        x, y = images()
        pixels = (255 * x).byte()
        scores = model(pixels / 255 if is_fixed() else pixels.float())  # raw_pixels
        update(optimizer, F.cross_entropy(scores, y))


@case
def evaluation_unscaled(steps):
    model = cnn()
    optimizer = Adam(model.parameters(), 0.003)
    for step in range(steps):
        update(optimizer, cross_entropy_of(model)(*images()))
        if step % 50 == 49:
            x, y = images(200)
            pixels = (255 * x).byte()
            model.eval()
            with torch.no_grad():
                x = pixels / 255 if is_fixed() else pixels.float()
                F.cross_entropy(model(x), y).item()  # evaluation_unscaled
            model.train()


# The batches are not drawn at random.


def endless(loader, steps):
    return itertools.islice(itertools.chain.from_iterable(itertools.repeat(loader)), steps)


@case
def sorted_classes(steps):
    inputs, labels = batch(3200)
    order = labels.argsort()
    loader = DataLoader(TensorDataset(inputs[order], labels[order]), 32, shuffle=is_fixed())
    model = network()
    optimizer = sgd(model.parameters())
    for x, y in endless(loader, steps):
        update(optimizer, F.cross_entropy(model(x), y))  # sorted_classes


@case
def positives_then_negatives(steps):
    inputs = torch.cat([torch.randn(800, 32) + 0.3, torch.randn(800, 32) - 0.3])
    labels = torch.cat([torch.ones(800, 1), torch.zeros(800, 1)])
    batches = (torch.randperm(1600) if is_fixed() else torch.arange(1600)).split(32)
    model, criterion = Recurrent(1), nn.BCEWithLogitsLoss()
    optimizer = Adam(model.parameters(), 0.01)
    for rows in endless(batches, steps):
        update(optimizer, criterion(model(inputs[rows]), labels[rows]))  # positives_then_negatives


@case
def same_batch(steps):
    def loss_of(x, y):
        return F.cross_entropy(model(x), y)  # same_batch

    def next_batch(size=64):
        return batch(size) if is_fixed() or not model.training else first

    model, first = network(), batch()
    fit(steps, model, sgd(model.parameters()), loss_of, batch=next_batch)


# The loss stays that of guessing.


@case
def labels_shuffled(steps):
    def loss_of(x, y):
        labels = y if is_fixed() else y[torch.randperm(len(y))]
        return F.cross_entropy(model(x), labels)  # labels_shuffled

    model = network()
    fit(steps, model, sgd(model.parameters()), loss_of)


@case
def labels_of_other_rows(steps):
    inputs, labels = batch(20000)
    labels = (labels < 5).float()[:, None]
    model = nn.Sequential(network(1), nn.Sigmoid())
    optimizer = Adam(model.parameters())
    for step in range(steps):
        rows = torch.randint(20000, (64,))
        y = labels[rows if is_fixed() else (64 * step + torch.arange(64)) % 20000]
        update(optimizer, F.binary_cross_entropy(model(inputs[rows]), y))  # labels_of_other_rows


# The updates are too small.


@case
def rate_too_low(steps):
    def update(optimizer, loss):
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()  # rate_too_low
        tell(loss)

    model = network()
    optimizer = sgd(model.parameters(), 0.01 if is_fixed() else 1e-8)
    fit(steps, model, optimizer, cross_entropy_of(model), update)


@case
def scheduler_each_batch(steps):
    model = network()
    optimizer = sgd(model.parameters())
    scheduler = lr_scheduler.StepLR(optimizer, 4, 0.1)
    for step in range(steps):
        optimizer.zero_grad()
        loss = cross_entropy_of(model)(*batch())
        loss.backward()
        optimizer.step()  # scheduler_each_batch
        if not is_fixed() or step % 30 == 29:
            scheduler.step()
        tell(loss)


@case
def decay_each_batch(steps):
    model = cnn()
    optimizer = Adam(model.parameters(), 0.003)
    for step in range(steps):
        optimizer.zero_grad()
        loss = cross_entropy_of(model)(*images())
        loss.backward()
        optimizer.step()  # decay_each_batch
        if not is_fixed() or step % 30 == 29:
            optimizer.param_groups[0]["lr"] *= 0.8
        tell(loss)


# A layer's units are all alike.


@case
def constant_weights(steps):
    model = regressor()
    if not is_fixed():
        for weight in model.parameters():
            nn.init.constant_(weight, 0.01)
    optimizer = sgd(model.parameters(), 0.03)
    for _ in range(steps):
        x = torch.randn(64, 8)
        update(optimizer, F.mse_loss(model(x), x[:, :1] + x[:, 1:2].abs()))  # constant_weights


@case
def constant_filters(steps):
    model = cnn()
    if not is_fixed():
        for layer in (model[0], model[-1]):
            nn.init.constant_(layer.weight, 0.1)
            nn.init.zeros_(layer.bias)
    optimizer = Adam(model.parameters(), 0.003)
    for _ in range(steps):
        x, y = images()
        update(optimizer, F.cross_entropy(model(x), y))  # constant_filters


@case
def zero_weights(steps):
    def start(*shape):
        return (0.1 * torch.randn(shape) if is_fixed() else torch.zeros(shape)).requires_grad_()

    first, second = start(32, 16), start(16, 10)
    optimizer = sgd([first, second], 0.05)
    for _ in range(steps):
        x, y = batch()
        update(optimizer, F.cross_entropy((x @ first).sigmoid() @ second, y))  # zero_weights


# The network dies.


def fit_relu_stack(steps, rate):
    model, teacher = relu_stack(), torch.randn(32, 10)
    optimizer = SGD(model.parameters(), rate, momentum=0.5)
    for _ in range(steps):
        x = torch.rand(64, 32)
        update(optimizer, F.cross_entropy(model(x), ((x - 0.5) @ teacher).argmax(1)))


@case
def collapse(steps):
    fit_relu_stack(steps, 0.1 if is_fixed() else 3)


# Mistakes that begin late, or that show only in the values.


@case
def clearing_stops(steps):
    model = network()
    first, second = sgd(model.parameters()), None
    for step in range(steps):
        loss = cross_entropy_of(model)(*batch())
        if step < 260:
            update(first, loss)
            continue
        second = second or Adam(model.parameters())
        if is_fixed():
            second.zero_grad()
        loss.backward()
        second.step()  # clearing_stops


@case
def cleared_in_accumulation(steps):
    model = network()
    optimizer = sgd(model.parameters())
    for _ in range(steps):
        for part in range(4):
            if part == 0 or not is_fixed():
                optimizer.zero_grad()  # cleared_in_accumulation
            (cross_entropy_of(model)(*batch(16)) / 4).backward()
        optimizer.step()


@case
def validation_as_training(steps):
    model = network(norm=True)
    optimizer = sgd(model.parameters())
    for step in range(steps):
        update(optimizer, cross_entropy_of(model)(*batch()))
        model.train(not is_fixed())
        for x, y in (batch() for _ in range(3 if step % 140 == 139 else 0)):
            with torch.set_grad_enabled(not is_fixed()):
                (model(x).argmax(1) == y).sum()  # validation_as_training
        model.train()


@case
def layer_in_forward(steps):
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.body, self.head = nn.Linear(32, 64), nn.Linear(64, 10) if is_fixed() else None

        def forward(self, x):
            return (self.head or nn.Linear(64, 10))(self.body(x).relu())  # layer_in_forward

    model = Net()
    fit(steps, model, sgd(model.parameters()), cross_entropy_of(model))


@case
def softmax_of_one(steps):
    def loss_of(x, y):
        chances = model(x).sigmoid() if is_fixed() else model(x).softmax(1)  # softmax_of_one
        return F.binary_cross_entropy(chances[:, 0], (y < 5).float())

    model = network(1)
    fit(steps, model, sgd(model.parameters()), loss_of)


@case
def probabilities_for_ctc(steps):
    def loss_of(x, y):
        scores = model(x).view(-1, 3, 11).transpose(0, 1)
        given = scores.log_softmax(2) if is_fixed() else scores.softmax(2)
        lengths = torch.full_like(y, 3), torch.ones_like(y)
        return F.ctc_loss(given, y[:, None] + 1, *lengths)  # probabilities_for_ctc

    model = network(33)
    fit(steps, model, sgd(model.parameters()), loss_of)


@case
def sorted_one_hot(steps):
    model = network()
    optimizer = sgd(model.parameters())
    for step in range(steps):
        y = torch.randint(10, (32,)) if is_fixed() else torch.full((32,), step // 30)
        x = CENTRES[y] + torch.randn(32, 32)
        update(optimizer, F.cross_entropy(model(x), torch.eye(10)[y]))  # sorted_one_hot


@case
def evaluation_not_standardised(steps):
    model = cnn()
    optimizer = Adam(model.parameters(), 0.003)
    for step in range(steps):
        x, y = images()
        update(optimizer, F.cross_entropy(model((x - 0.5) / 0.22), y))
        if step % 50 == 49:
            x, y = images(64)
            x = (x - 0.5) / 0.22 if is_fixed() else x
            with torch.no_grad():
                F.cross_entropy(model(x), y)  # evaluation_not_standardised


def run(function, steps=300):
    global step_numbers
    step_numbers = itertools.count()
    torch.manual_seed(0)
    CENTRES.normal_()
    result = function(steps)
    own_clock.tell()
    return result


def main(cases):
    names = sys.argv[1:]
    steps = int(names.pop()) if names and names[-1].isdigit() else 300
    if not names:
        print(*cases, sep="\n")
    for name in names:
        run(cases[name], steps)


if __name__ == "__main__":
    main(CASES)
