"""Profiling, debugging and experiment tracking for a training loop. See docs/python.md.

`looptap run -- python train.py` needs none of this. Each function here acts on the run that is
open: the one that the command has started, or a `Run`. With neither, it records nothing.
"""

import sys as _sys

# `python -m looptap` imports this first. The command must not need torch, so it starts here.
if _sys.argv[:1] == ["-m"] and _sys.orig_argv[-len(_sys.argv)].removeprefix("-m") == "looptap":
    __import__("looptap.__main__")

import contextlib as _contextlib
import dataclasses as _dataclasses
import functools as _functools
import os as _os
import typing as _typing
from collections import abc as _abc
from pathlib import Path as _Path

import torch as _torch
from _looptap import PREFIX as _PREFIX
from _looptap import checkpoints as _checkpoints
from _looptap import following as _following
from _looptap import models as _models
from _looptap import native as _native
from _looptap import runs as _runs
from _looptap.checkpoints import parts as _parts
from _looptap.compiling import uncompiled as _uncompiled
from _looptap.native import ConfigError, Error, Scope, Span
from _looptap.reports import Finding, Report
from torch.compiler import is_dynamo_compiling as _is_compiling

__all__ = ["ConfigError", "Error", "Event", "Finding", "Position", "Report", "Run", "Scope"]
__all__ += ["Span"]
__all__ += ["epoch", "log", "on", "position", "resumable", "should_stop", "span", "step"]
__all__ += ["watch", "watch_state"]

_Handler = _abc.Callable[["Event"], object]
_Batch = _typing.TypeVar("_Batch")
_Watchable = _torch.nn.Module | _torch.Tensor

_following.install()


@_dataclasses.dataclass(frozen=True)
class Event:
    """What a handler is told. The counters say how much has been finished."""

    name: str
    epoch: int
    batch: int
    batch_in_epoch: int
    sample: int
    token: int
    args: dict[str, _typing.Any]


@_dataclasses.dataclass(frozen=True)
class Position:
    """How much of the run has been finished."""

    epoch: int
    batch: int
    batch_in_epoch: int
    sample: int
    token: int


def _timed(function: _typing.Any, name: str, category: str) -> _typing.Any:
    def call(*arguments: object, **keywords: object) -> object:
        with span(name, category):
            return function(*arguments, **keywords)

    return _functools.wraps(function)(_uncompiled(call))


@_uncompiled
def span(name: str, category: str = "") -> Span:
    """Times a `with` block, or as a decorator, each call of a function. Any thread may use it."""
    if _is_compiling():
        return _contextlib.nullcontext()  # type: ignore[return-value]
    return _native.span(name, category, _timed)


@_uncompiled
def step() -> Scope:
    """For a `with` block around one pass of the loop's body, in place of the inferred step."""
    _runs.ensure_run()
    _checkpoints.catch_up()
    return _native.step()


@_uncompiled
def epoch(batches: int = 0) -> Scope:
    """For a `with` block around an epoch. `batches` is its length, or 0 if that is not known."""
    _runs.ensure_run()
    return _native.epoch(batches)


@_uncompiled
def log(name: str, value: float | _torch.Tensor) -> None:
    """Reports a metric. One named "loss" takes the place of the inferred loss."""
    _runs.ensure_run()
    _native.log(name, value.item() if isinstance(value, _torch.Tensor) else value)


def watch(model: _Watchable, name: str = "") -> None:
    """Says which models, and which tensors outside them, the plugins are to see."""
    if not isinstance(model, _Watchable):
        raise TypeError("watch() takes a module or a tensor; optimizers are seen without it")
    _runs.ensure_run()
    _models.watch(model, name)
    _parts.given().watch(model, name)


def watch_state(name: str, state: _parts.Stateful) -> None:
    """Adds anything with `state_dict` and `load_state_dict` to checkpoints."""
    _runs.ensure_run()
    _parts.given().extras[name] = state


@_uncompiled
def position() -> Position:
    """Where the run is. The first call resumes it, so make the models before that."""
    _runs.ensure_run()
    at = _native.position()
    return Position(*(at[field.name] for field in _dataclasses.fields(Position)))


def resumable(loader: _abc.Iterable[_Batch], name: str = "") -> _abc.Iterator[_Batch]:
    """One pass over `loader`, which after a resume carries on where it stopped, in the same order.

    To get there, it reads the earlier batches again. If an epoch uses several, give each a name.
    """
    _runs.ensure_run()
    return _checkpoints.resumable(loader, name, _native.begin_pass(name))


def on(event: str, handler: _Handler, *, name: str = "callback", guard: bool = False) -> None:
    """Calls `handler` at each `event`, or with "*" at all of them.

    A guard's exception reaches the loop. Any other handler that raises one is switched off.
    """
    _runs.ensure_run()
    _native.on(event, lambda *fields: handler(Event(*fields)), name, guard)


def should_stop() -> bool:
    """Whether a plugin, such as `early_stopper`, has asked the loop to end."""
    return _runs.current is not None and _native.should_stop()


class Run:
    """Feeds the loop to the plugins that a config names. A script has one open at a time."""

    def __init__(
        self,
        config: str | _os.PathLike[str] | None = None,
        *,
        section: str = "",
        experiment: str = "",
        set: _abc.Sequence[str] = (),
    ) -> None:
        """Without `config`, it uses that of `looptap run` or LOOPTAP_CONFIG, or the checkup.

        The other arguments are as the command's options. Raises ConfigError.
        """
        if isinstance(set, str):
            raise TypeError(f"set takes a list, as in set=[{set!r}]")
        earlier = _runs.current
        if earlier is not None and not earlier.is_automatic:
            raise Error(f"the run {earlier.name} is still open; close it first")
        if earlier and earlier.looks_at_loop and not (config or section or experiment or set):
            earlier.is_automatic = False
            self._run = earlier
            return
        if earlier is not None:
            _runs.close_run()
        file, its_section = (_os.fspath(config), "") if config else _runs.config_of_environment()
        file = file or str(_PREFIX / "share/looptap/configs/checkup.yaml")
        self._run = _runs.open_run(file, section or its_section, experiment, set)

    @property
    def name(self) -> str:
        return self._run.name

    @property
    def folder(self) -> _Path:
        """`output_dir/run_name`, as an absolute path."""
        return self._run.folder

    def _require_open(self) -> None:
        if _runs.current is not self._run:
            raise Error(f"the run {self.name} has been closed")

    span = staticmethod(span)

    def step(self) -> Scope:
        self._require_open()
        return step()

    def epoch(self, batches: int = 0) -> Scope:
        self._require_open()
        return epoch(batches)

    def log(self, name: str, value: float | _torch.Tensor) -> None:
        self._require_open()
        log(name, value)

    def watch(self, model: _Watchable, name: str = "") -> None:
        self._require_open()
        watch(model, name)

    def watch_state(self, name: str, state: _parts.Stateful) -> None:
        self._require_open()
        watch_state(name, state)

    def position(self) -> Position:
        self._require_open()
        return position()

    def on(
        self, event: str, handler: _Handler, *, name: str = "callback", guard: bool = False
    ) -> None:
        self._require_open()
        on(event, handler, name=name, guard=guard)

    def should_stop(self) -> bool:
        return _runs.current is self._run and should_stop()

    def report(self) -> Report:
        """Judges the run, or as much as it has recorded so far. A notebook shows it as the page."""
        return Report.of(self.folder)

    def close(self) -> None:
        """Saves what is open, and raises what a guard has raised since the last step.

        The end of a `with` block or of the script closes it too. A second call does nothing.
        """
        if _runs.current is self._run:
            _runs.close_run()

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            self.close()
        elif _runs.current is self._run:
            _runs.end_run(error)
