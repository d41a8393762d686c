"""tunable.py NAME SECONDS: as tunable.cpp, for other kinds of model."""

import sys
import time

import torch
import torch.nn.functional as F
from torch import nn


class Block(nn.Sequential):
    def __init__(self, width):
        halves = [(nn.Conv2d(width, width, 3, 1, 1), nn.BatchNorm2d(width)) for _ in range(2)]
        super().__init__(*halves[0], nn.ReLU(), *halves[1])

    def forward(self, x):
        return F.relu(x + super().forward(x))


def resnet():
    stem = nn.Conv2d(3, 32, 3, 1, 1), nn.ReLU(), Block(32), nn.MaxPool2d(2)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)
    model = nn.Sequential(*stem, nn.Conv2d(32, 64, 1), Block(64), *head)

    def loss():
        return F.cross_entropy(model(torch.rand(32, 3, 32, 32)), torch.randint(10, (32,)))

    return loss, torch.optim.SGD(model.parameters(), 0.01, momentum=0.9, weight_decay=5e-4)


def lstm():
    model = nn.ModuleList([nn.Embedding(5000, 128), nn.LSTM(128, 256), nn.Linear(256, 5000)])

    def loss():
        words = torch.randint(5000, (21, 16))
        logits = model[2](model[1](model[0](words[:-1]))[0])
        return F.cross_entropy(logits.flatten(0, 1), words[1:].flatten())

    return loss, torch.optim.Adam(model.parameters())


def recommender():
    users, items = model = nn.ModuleList([nn.Embedding(50_000, 32), nn.Embedding(20_000, 32)])

    def loss():
        pairs = users(torch.randint(50_000, (1024,))) * items(torch.randint(20_000, (1024,)))
        return F.mse_loss(pairs.sum(1), torch.rand(1024))

    return loss, torch.optim.AdamW(model.parameters())


def policy():
    """Most of its time goes to a simulator in Python, which no setting helps."""
    model = nn.Sequential(nn.Linear(4, 32), nn.Tanh(), nn.Linear(32, 2))

    def loss():
        states = [[sum(i * k % 7 for i in range(400)) / 1e3] * 4 for k in range(200)]
        choices = torch.distributions.Categorical(logits=model(torch.tensor(states)))
        return -(choices.log_prob(choices.sample()) * torch.rand(200)).mean()

    return loss, torch.optim.RMSprop(model.parameters(), 1e-3)


def mean_step(seconds):
    began, steps = time.monotonic(), 0
    while steps == 0 or time.monotonic() - began < seconds:
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
        steps += 1
    return (time.monotonic() - began) / steps


loss, optimizer = globals()[sys.argv[1]]()
mean_step(float(sys.argv[2]) / 10)
print(mean_step(float(sys.argv[2]) * 0.9))
