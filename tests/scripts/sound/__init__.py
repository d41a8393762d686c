"""The data, the small network and the measures that the sound programs share."""

import sys

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def digits():
    """Handwritten digits of 1x8x8 pixels in [0, 1]: 1,536 to train on, and 261 held out."""
    from sklearn.datasets import load_digits

    data = load_digits()
    order = torch.randperm(len(data.target))
    x = torch.tensor(data.images, dtype=torch.float32)[order, None] / 16
    y = torch.tensor(data.target)[order]
    return TensorDataset(x[:1536], y[:1536]), TensorDataset(x[1536:], y[1536:])


def sentences(count, length, words):
    """Text in which a word is followed by one of three others, so the best perplexity is 3."""
    followers = torch.rand(words, words).argsort(1)[:, :3]
    columns = [torch.randint(words, (count,))]
    for _ in range(length - 1):
        columns.append(followers[columns[-1], torch.randint(3, (count,))])
    return torch.stack(columns, 1)


def conv_block(inputs, outputs):
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def digit_classifier():
    return nn.Sequential(
        conv_block(1, 16),
        nn.MaxPool2d(2),
        conv_block(16, 32),
        nn.Flatten(),
        nn.Dropout(0.25),
        nn.Linear(32 * 4 * 4, 10),
    )


@torch.no_grad()
def accuracy(model, dataset):
    """Leaves the model in evaluation mode."""
    model.eval()
    right = sum((model(x).argmax(1) == y).sum().item() for x, y in DataLoader(dataset, 128))
    return right / len(dataset)


def result(measure, before, after, goal):
    """Fails unless the measure has passed the goal, which has room for other processors."""
    print(f"RESULT {measure}: {before:.4g} -> {after:.4g} (goal {goal:g})", flush=True)
    if not (before < goal <= after or after <= goal < before):
        sys.exit("The program did not learn.")
