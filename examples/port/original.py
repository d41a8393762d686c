"""The original of port.cpp. Saves its weights, a batch, and a dump of one step on them.

python examples/port/original.py FOLDER

With `train` after the folder, it trains on them instead, for `looptap run`.
"""

import sys
from pathlib import Path

import torch
from looptap_dump import DumpContext
from torch import nn


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.up = nn.Linear(width, 4 * width)
        self.activation = nn.GELU(approximate="tanh")
        self.down = nn.Linear(4 * width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        change: torch.Tensor = self.down(self.activation(self.up(self.norm(x))))
        return x + change


def train(model: nn.Module, batch: dict[str, torch.Tensor]) -> None:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(40):
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.mse_loss(model(batch["x"]), batch["y"]))
        optimizer.step()


def main(folder: Path, trains: bool) -> None:
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 16), Block(16), Block(16), nn.Linear(16, 1))
    batch = {"x": torch.randn(32, 8), "y": torch.randn(32, 1)}
    if trains:
        train(model, batch)
        return
    with DumpContext(folder / "python", model) as dump, dump.step():
        torch.autograd.backward(nn.functional.mse_loss(model(batch["x"]), batch["y"]))
    torch.save(model.state_dict(), folder / "weights.pt")
    torch.save(batch, folder / "batch.pt")


if __name__ == "__main__":
    main(Path(sys.argv[1]), "train" in sys.argv[2:])
