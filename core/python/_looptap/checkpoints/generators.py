"""The states of the global random number generators."""

import random
import sys
from typing import Any

import torch


def _accelerator() -> Any:
    """Its module, such as torch.cuda, if the script has begun to use it."""
    device = torch.accelerator.current_accelerator()
    module = device and torch.get_device_module(device)
    return module if module and getattr(module, "is_initialized", bool)() else None


def states() -> dict[str, Any]:
    found: dict[str, Any] = {"cpu": torch.get_rng_state()}
    if accelerator := _accelerator():
        kind = accelerator.__name__.rpartition(".")[2]
        found[f"{kind}:{accelerator.current_device()}"] = accelerator.get_rng_state()
    found["random"] = random.getstate()
    if numpy := sys.modules.get("numpy"):
        kind, keys, *rest = numpy.random.get_state()
        found["numpy"] = (kind, keys.tolist(), *rest)
    return found


def set_states(saved: dict[str, Any]) -> None:
    for name, state in saved.items():
        if name == "cpu":
            torch.set_rng_state(state)
        elif name == "random":
            random.setstate(state)
        elif name == "numpy":
            __import__("numpy").random.set_state(state)
        elif accelerator := _accelerator():
            accelerator.set_rng_state(state)


def hidden_dropout(model: torch.nn.Module, prefix: str) -> str | None:
    """The first of its modules whose dropout draws from a state of cuDNN's own."""
    for path, module in model.named_modules(prefix=prefix):
        if (
            isinstance(module, torch.nn.RNNBase)
            and module.dropout > 0
            and module.num_layers > 1
            and torch.backends.cudnn.enabled
            and not next(module.parameters()).is_cpu
        ):
            kind = type(module).__name__
            return f"{path} ({kind})" if path else kind
    return None
