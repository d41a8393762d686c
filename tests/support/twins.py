"""The models of tests/scenarios/twins.cpp, and the others that tests need in PyTorch."""

from collections import Counter

import torch
from torch import nn


class ResidualBlock(nn.Module):
    def __init__(self, inplace, width=4, before=None, stride=1):
        super().__init__()
        self.conv1 = nn.Conv2d(before or width, width, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.relu = nn.ReLU(inplace)
        self.conv2 = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(width)
        self.downsample = None
        if stride > 1:
            shrink = nn.Conv2d(before, width, 1, stride, bias=False)
            self.downsample = nn.Sequential(shrink, nn.BatchNorm2d(width))

    def forward(self, x):
        change = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        return self.relu(change + (x if self.downsample is None else self.downsample(x)))


class ResNet(nn.Module):
    def __init__(self, inplace):
        super().__init__()
        self.stem = nn.Conv2d(1, 4, 3)
        self.blocks = nn.Sequential(ResidualBlock(inplace), ResidualBlock(inplace))
        self.head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3))

    def forward(self, x):
        return self.head(self.blocks(self.stem(x)))


class Transformer(nn.Module):
    def __init__(self, inplace):
        super().__init__()
        self.embed = nn.Embedding(11, 8)
        layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0)
        self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
        self.up = nn.Linear(8, 5)
        self.relu = nn.ReLU(inplace)

    def forward(self, x):
        return self.relu(self.up(self.encoder(self.embed(x))))


class Recurrent(nn.Module):
    def __init__(self, inplace):
        super().__init__()
        self.project = nn.Linear(3, 4)
        self.lstm = nn.LSTM(4, 5, 2)
        self.head = nn.Linear(5, 2)

    def forward(self, x):
        first, state = self.lstm(self.project(x))
        return self.head(self.lstm(self.project(x.flip(0)), state)[0] + first)


TWINS = {
    "resnet": (ResNet, lambda size: torch.randn(size, 1, 6, 6)),
    "transformer": (Transformer, lambda size: torch.randint(11, (7, size))),
    "lstm": (Recurrent, lambda size: torch.randn(6, size, 3)),
}


def save_twin(box, name, sizes=(3,), inplace=True):
    """Saves weights.pt and batches.pt, and returns the model and the batches."""
    torch.manual_seed(0)
    model, make_batch = TWINS[name][0](inplace), TWINS[name][1]
    batches = [make_batch(size) for size in sizes]
    torch.save(model.state_dict(), box / "weights.pt")
    torch.save(batches, box / "batches.pt")
    return model, batches


def resnet18():
    layers, before = [], 64
    for width in (64, 128, 256, 512):
        first = ResidualBlock(True, width, before, 1 if width == before else 2)
        layers.append(nn.Sequential(first, ResidualBlock(True, width)))
        before = width
    stem = [nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64), nn.ReLU(True)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)]
    return nn.Sequential(*stem, nn.MaxPool2d(3, 2, 1), *layers, *head)


def resumable_model():
    """That of tests/scenarios/resumable.cpp."""
    front = [nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.ReLU(), nn.Dropout(0.3), nn.Flatten()]
    return nn.Sequential(*front, nn.Linear(8, 3), nn.Linear(3, 1))


def flat_tensors(value, index=""):
    if isinstance(value, torch.Tensor):
        yield index, value
    elif isinstance(value, tuple | list):
        for place, item in enumerate(value):
            yield from flat_tensors(item, f"{index}.{place}")


def hooked_by_pytorch(model, batch):
    """What PyTorch's own hooks see in one step, under the keys of a dump."""
    seen, stems, calls = {}, {}, Counter()

    def forward(name, result):
        stem = f"{name}.call{calls[name]}" if calls[name] else name
        calls[name] += 1
        stems.setdefault(name, []).append(stem)
        seen.update({f"{stem}.fwd{i}": t.detach().clone() for i, t in flat_tensors(result)})

    def backward(name, gradients):
        stem = stems[name].pop()
        seen.update({f"{stem}.bwd{i}": t.clone() for i, t in flat_tensors(gradients)})

    named = [(path or type(model).__name__, module) for path, module in model.named_modules()]
    for name, module in named:
        module.register_forward_hook(lambda _, __, result, name=name: forward(name, result))
        module.register_full_backward_hook(lambda _, given, __, name=name: backward(name, given))
    model(batch).square().sum().backward()
    for name, module in named:
        for own, parameter in module.named_parameters(recurse=False):
            seen[f"{name}.bwd.{own}"] = parameter.grad
    return {key: tensor.numpy() for key, tensor in seen.items()}
