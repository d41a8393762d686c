"""What all kinds of plugin share."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

_Value = TypeVar("_Value")


class OptionError(ValueError):
    """Raise it from `check` or `start`, and the user sees that option's line in the config."""

    def __init__(self, option: str, message: str) -> None:
        super().__init__(message)
        self.option = option


@dataclasses.dataclass(frozen=True)
class Option:
    default: Any = ...
    help: str = ""
    min: float | None = None
    max: float | None = None
    choices: Sequence[str] = ()


def option(
    default: _Value = ...,  # type: ignore[assignment]
    help: str = "",
    *,
    min: float | None = None,
    max: float | None = None,
    choices: Sequence[str] = (),
) -> _Value:
    """Gives a field its help and its limits. Without a default, the config must set it."""
    return Option(default, help, min, max, choices)  # type: ignore[return-value]


@dataclasses.dataclass(frozen=True)
class Timestamp:
    """How much has been finished. During a step, `batch` is that step's number, from 0."""

    epoch: int = 0
    batch: int = 0
    batch_in_epoch: int = 0
    sample: int = 0
    token: int = 0
    total_wct: float = 0  # seconds since the first step began
    batch_wct: float = 0  # seconds that the last step took


@dataclasses.dataclass(frozen=True)
class RunInfo:
    name: str
    folder: Path
    rank: int
    world_size: int
    language: str


class Plugin:
    """Its options are its annotated fields, or the parameters of an `__init__` of its own."""

    run: RunInfo  # from `start` on

    def __init__(self, **options: Any) -> None:
        for name in dir(type(self)):
            if isinstance(field := getattr(type(self), name), Option):
                setattr(self, name, field.default)
        vars(self).update(options)

    def check(self) -> None:
        """Raise if the options do not fit together. `looptap validate` calls it too."""

    def start(self) -> None:
        """Called before training. If it raises, the run does not start."""

    def info(self, message: str) -> None:
        """Writes to standard error and to the run's log."""
        self._tell("info", message)

    def warning(self, message: str) -> None:
        self._tell("warning", message)

    def announce(self, file: Path | str) -> None:
        """Offers a finished file to the run's stores and trackers."""
        self._tell("announce", str(Path(file).absolute()))

    def _tell(self, *action: Any) -> None:
        """The host acts on it once the running method has returned."""
        vars(self).setdefault("_actions", []).append(action)
