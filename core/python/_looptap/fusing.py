"""For the `fused_optimizer` speed-up: makes Adam, AdamW and SGD use torch's fused operators.

It replaces the functions that their `step` calls. Their options and their state stay as the script
has made them, so a checkpoint loads anywhere.
"""

import importlib
from collections.abc import Sequence
from typing import Any

import torch
from torch.compiler import is_compiling

from _looptap import following
from _looptap.compiling import uncompiled

_adam: Any = importlib.import_module("torch.optim.adam")
_sgd: Any = importlib.import_module("torch.optim.sgd")
_real_adam, _real_sgd = _adam.adam, _sgd.sgd
_has_fused = False

_PLAIN = (torch.Tensor, torch.nn.Parameter)
_OBSTACLES = ("fused", "capturable", "differentiable")


@uncompiled
def _fit(parameters: Sequence[Any], *others: Sequence[Any]) -> bool:
    """The operators take each tensor for a plain array, in the order of its parameter's."""
    if not parameters or len(set(map(id, parameters))) < len(parameters):
        return False
    for tensors in zip(parameters, *filter(None, others), strict=True):
        first = tensors[0]
        if first.dtype not in (torch.float32, torch.float64):
            return False
        for each in tensors:
            if type(each) not in _PLAIN or each.layout != torch.strided:
                return False
            if each.dtype != first.dtype or each.device != parameters[0].device:
                return False
        if not any(
            all(each.is_contiguous(memory_format=layout) for each in tensors)
            for layout in (torch.contiguous_format, torch.channels_last)
        ):
            return False
    return parameters[0].device.type in ("cpu", "cuda", torch._C._get_privateuse1_backend_name())


@uncompiled
def _allow(options: dict[str, Any]) -> bool:
    return not any(map(options.get, _OBSTACLES)) and not any(map(torch.is_tensor, options.values()))


@uncompiled
def _fused_adam(*tensors: list[torch.Tensor], **options: Any) -> None:
    global _has_fused
    if is_compiling() or len(tensors) != 6 or not _allow(options) or not _fit(*tensors[:5]):
        _real_adam(*tensors, **options)
        return
    _has_fused = True
    *arrays, steps = tensors
    if not (first := arrays[0][0]).is_cpu:
        # The operator wants the counts on the device, and the optimizer keeps them on the host.
        counts = torch.stack(steps).float().to(first.device, non_blocking=True)
        torch._foreach_add_(steps, 1)
        steps = list(counts.unbind())
    _real_adam(*arrays, steps, **options | {"fused": True, "foreach": False})


@uncompiled
def _fused_sgd(*tensors: list[torch.Tensor], **options: Any) -> None:
    global _has_fused
    if not is_compiling() and len(tensors) == 3 and _allow(options) and _fit(*tensors):
        _has_fused = True
        options |= {"fused": True, "foreach": False}
    _real_sgd(*tensors, **options)


def can_fuse() -> bool:
    return _has_fused or any(
        _allow({key: value for key, value in group.items() if key != "params"})
        and _fit(group["params"])
        for optimizer in following.trained_optimizers()
        if isinstance(optimizer, torch.optim.Adam | torch.optim.AdamW | torch.optim.SGD)
        for group in optimizer.param_groups
    )


def switch_on() -> None:
    global _has_fused
    _adam.adam, _sgd.sgd, _has_fused = _fused_adam, _fused_sgd, False


def switch_off() -> None:
    _adam.adam, _sgd.sgd = _real_adam, _real_sgd
