"""Tells the extension when an optimizer steps, or a GradScaler keeps it from that."""

import functools
import sys
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling
from torch.optim.optimizer import (
    Optimizer,
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from _looptap import native
from _looptap.compiling import uncompiled

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]


def _followed(closure: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any, **keywords: Any) -> Any:
        return native.run_closure(functools.partial(closure, *arguments, **keywords))

    return uncompiled(call)


class _BeforeStep:
    @uncompiled
    def __call__(
        self, optimizer: Optimizer, arguments: Arguments, keywords: Keywords
    ) -> tuple[Arguments, Keywords] | None:
        if is_dynamo_compiling():
            return None
        is_named = callable(keywords.get("closure"))
        # An optimizer of the script's own may take anything there, even a model.
        is_second = len(arguments) > 1 and isinstance(
            arguments[1], FunctionType | MethodType | functools.partial
        )
        if not native.begin_update(optimizer, sys._getframe(1), is_named or is_second):
            return None
        if is_named:
            return arguments, keywords | {"closure": _followed(keywords["closure"])}
        if is_second:
            return (optimizer, _followed(arguments[1]), *arguments[2:]), keywords
        return None


@uncompiled
def _is_set(flag: object) -> bool:
    """Reading one on a device would wait for it."""
    return isinstance(flag, torch.Tensor) and flag.is_cpu and bool(flag)


class _AfterStep:
    @uncompiled
    def __call__(self, optimizer: Optimizer, arguments: Arguments, keywords: Keywords) -> None:
        if is_dynamo_compiling():
            return
        # A fused optimizer is given this, and then skips its update by itself.
        overflow = vars(optimizer).get("found_inf")
        is_skipped = overflow is not None and _is_set(overflow)
        native.end_update(sys._getframe(1), is_skipped)


def _wrap_zero_grad(owner: Any) -> None:
    real = owner.zero_grad

    def zero_grad(*arguments: Any, **keywords: Any) -> Any:
        if is_dynamo_compiling() or native.is_zero_grad_usual():
            return real(*arguments, **keywords)
        return native.zero_grad(real, arguments, keywords)

    # Without its __dict__, which marks it as one that torch.compile has wrapped.
    owner.zero_grad = functools.wraps(real, updated=())(uncompiled(zero_grad))


def _wrap_scaler(scaler_class: Any) -> None:
    real_scale, real_step = scaler_class.scale, scaler_class._maybe_opt_step

    def scale(self: Any, outputs: Any) -> Any:
        scaled = real_scale(self, outputs)
        if not is_dynamo_compiling():
            native.see_scaled_loss(scaled, outputs)
        return scaled

    def step_unless_overflown(
        self: Any, optimizer: Optimizer, state: Keywords, *arguments: Any, **keywords: Any
    ) -> Any:
        if is_dynamo_compiling():
            return real_step(self, optimizer, state, *arguments, **keywords)
        updates = native.updates_begun()
        result = real_step(self, optimizer, state, *arguments, **keywords)
        if native.updates_begun() == updates and any(state["found_inf_per_device"].values()):
            native.skip_update(optimizer)
        return result

    scaler_class.scale = functools.wraps(real_scale)(uncompiled(scale))
    scaler_class._maybe_opt_step = uncompiled(step_unless_overflown)


@functools.cache
def install() -> None:
    native.tap_step_hooks(_BeforeStep, _AfterStep)
    register_optimizer_step_pre_hook(_BeforeStep())
    register_optimizer_step_post_hook(_AfterStep())
    _wrap_zero_grad(Optimizer)
    _wrap_zero_grad(torch.nn.Module)
    _wrap_scaler(torch.amp.GradScaler)
