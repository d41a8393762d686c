"""Notices that a script begins to train, and then shows the binding what it trains."""

import atexit
import functools
import os
import resource
import weakref
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling
from torch.nn import Module
from torch.optim import Optimizer

from _looptap import binding, compiling, models, native, optimizers, runs
from _looptap.checkpoints import parts

# In the order in which they were made, which `step_optimizer` counts in.
_new_optimizers: list[weakref.ref[Optimizer]] = []
_shown_optimizers: list[weakref.ref[Optimizer]] = []  # to the latest run
_search = models.Search()
_shown_to: runs.OpenRun | None = None
_has_swapped = False


def _note_optimizer(optimizer: Optimizer) -> None:
    _new_optimizers[:] = [each for each in _new_optimizers if each() is not None]
    _new_optimizers.append(weakref.ref(optimizer))
    parts.number_of(optimizer)
    if not runs.is_awaited and runs.current is None:
        return
    # The run waits for the first batch or module call, since a script that starts its own ranks
    # may have made the optimizer only to hand it to them. Bare tensors make no such call.
    native.settle_soon()
    if not runs.is_awaited:
        return
    models.tap_classes()
    optimizers.install()  # a step that takes a closure may come before any module call
    if not any(isinstance(each, torch.nn.Parameter) for each in models.parameters_of(optimizer)):
        runs.ensure_run()


def _show_what_is_trained(unknown: Optimizer | None) -> None:
    global _shown_to, _has_swapped
    models.tap_classes()
    binding.name_cells()
    if _has_swapped:
        _has_swapped = False
        _search.show_again()
        for name, watched in parts.given().watched:
            models.watch(watched, name)
    new = [each for made in _new_optimizers if (each := made()) is not None]
    new += [unknown] if unknown is not None else []
    _new_optimizers.clear()
    is_first, _shown_to = _shown_to is not runs.current, runs.current
    shown = [each for made in _shown_optimizers if (each := made()) is not None]
    if is_first:
        _search.forget()
        # Or it trains with those of the run before, or with some from before looptap's import.
        new, shown = new or shown or models.optimizers(), []
    _shown_optimizers[:] = map(weakref.ref, shown + new)
    if new:
        _search.look_for(each for optimizer in new for each in models.parameters_of(optimizer))
    elif not _search.has_found_any():
        _search.look_for(None)
    for optimizer in new:
        native.see_optimizer(optimizer)


def trained_models() -> list[Module]:
    watched = [each for _, each in parts.given().watched if isinstance(each, Module)]
    return watched or _search.found()


def trained_optimizers() -> list[Optimizer]:
    return [each for made in _shown_optimizers if (each := made()) is not None]


def settle(unknown: Optimizer | Module | None) -> bool:
    """Called before a module, a loader, a backward pass or an update. True puts it off."""
    if compiling.is_tracing():
        return True
    is_call = isinstance(unknown, Module) and not _new_optimizers and not native.has_seen_pass()
    if runs.is_awaited and is_call and not models.has_weights(unknown):
        return False
    if runs.is_awaited and torch.utils.data.get_worker_info() is None:
        runs.ensure_run()
    native.want_modules(False)
    if runs.current is None or not runs.current.looks_at_loop:
        return False
    try:
        _show_what_is_trained(None if isinstance(unknown, Module) else unknown)
        if isinstance(unknown, Module) and not native.knows(unknown):
            _search.look_around(unknown)
        is_training = _shown_optimizers or native.has_seen_pass()
        native.want_modules(_search.is_behind or not is_training)
    except Exception as error:
        native.warn(f"the script's models could not be read, so some are not seen: {error!r}")
    return False


def _allow_swaps() -> None:
    """swap_tensors refuses a tensor that anything else refers to, as looptap does."""
    real_swap: Any = torch.utils.swap_tensors
    core: Any = torch._C
    core._swap_tensor_impl = functools.partial(native.swap_tensors, core._swap_tensor_impl)

    def swap_tensors(t1: torch.Tensor, t2: torch.Tensor) -> None:
        global _has_swapped
        native.release_parameters()
        real_swap(t1, t2)
        _has_swapped = True
        if runs.current is not None:
            native.settle_soon()

    torch.utils.swap_tensors = functools.wraps(real_swap)(compiling.uncompiled(swap_tensors))


def _tap_waits() -> None:
    core: Any = torch._C
    native.tap_wait(core.Event.synchronize)
    if hasattr(core, "_cuda_synchronize"):
        native.tap_wait(core._cuda_synchronize)
        native.tap_wait(core._CudaStreamBase.synchronize)
        native.tap_wait(core._CudaEventBase.synchronize)


@functools.cache
def install() -> None:
    """Until there is a run, or one is awaited, this only keeps a list of the optimizers."""
    native.set_up(settle, compiling.set_eval_frame)
    engine: Any = torch.autograd.Variable._execution_engine
    native.tap_backward(engine.run_backward)
    _tap_waits()
    runs.end_with_child_processes()
    _allow_swaps()
    real = Optimizer.__init__

    def initialize(self: Optimizer, *arguments: Any, **keywords: Any) -> None:
        real(self, *arguments, **keywords)
        if not is_dynamo_compiling():
            _note_optimizer(self)

    Optimizer.__init__ = functools.wraps(real)(compiling.uncompiled(initialize))  # type: ignore[method-assign]


def _say_if_nothing_trained(use_of_children: resource.struct_rusage) -> None:
    # A launcher trains nothing itself, so one that has had children since is told nothing.
    if runs.is_awaited and resource.getrusage(resource.RUSAGE_CHILDREN) == use_of_children:
        binding.say("looptap: nothing was recorded, since the script ran no model")


def follow_unasked() -> None:
    """For `looptap run`, as soon as torch has been imported."""
    install()
    runs.is_awaited = True
    if seed := os.environ.get("LOOPTAP_SEED"):
        torch.manual_seed(int(seed))
    if os.environ["LOOPTAP_PYTHON"] == str(os.getpid()):
        # The script may only call a model. Its workers get a run only if they train.
        models.tap_new_classes()
        native.want_modules(True)
        atexit.register(_say_if_nothing_trained, resource.getrusage(resource.RUSAGE_CHILDREN))
