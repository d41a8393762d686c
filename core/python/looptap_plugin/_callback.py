import dataclasses
import importlib
from collections.abc import Mapping
from typing import Any, ClassVar, SupportsFloat

from looptap_plugin._plugin import Plugin, Timestamp


@dataclasses.dataclass(frozen=True)
class State:
    """Where the loop is at an event."""

    timestamp: Timestamp
    args: dict[str, Any]  # the event's
    _callback: "Callback"
    _metrics: dict[str, float] | None

    @property
    def run_name(self) -> str:
        return self._callback.run.name

    @property
    def metrics(self) -> dict[str, float]:
        """The latest value of each."""
        if self._metrics is None:
            raise AttributeError(
                "a callback that follows no steps hears of no metrics; give it a `batch_end` method"
            )
        return self._metrics

    @property
    def loss(self) -> float | None:
        """The latest that is known. On a GPU, that may be an earlier step's."""
        return self.metrics.get("loss")

    @property
    def models(self) -> list[Any]:
        """Those that the script trains, once it has begun to."""
        return list(importlib.import_module("_looptap.following").trained_models())

    @property
    def model(self) -> Any:
        """The latest of `models`, or None."""
        return next(reversed(self.models), None)

    @property
    def optimizers(self) -> list[Any]:
        return list(importlib.import_module("_looptap.following").trained_optimizers())

    def stop_training(self, reason: str = "a callback has asked for it") -> None:
        """Makes `looptap.should_stop()` true. The loop must ask."""
        self._callback._tell("stop", reason)


@dataclasses.dataclass(frozen=True)
class Logger:
    _callback: "Callback"

    def log_metrics(self, metrics: Mapping[str, SupportsFloat]) -> None:
        for name, value in metrics.items():
            self._callback._tell("metric", str(name), float(value))

    def record(self, topic: str, **values: Any) -> None:
        """Adds a fact for rules, as a line of TOPIC.jsonl in the run folder."""
        self._callback._tell("record", topic, values)


class Callback(Plugin):
    """Reacts to events on the loop's thread, and so needs a Python loop.

    Each method that takes `(state, logger)` gets the event of its name. These are the usual ones.
    """

    guard: ClassVar[bool] = False  # whether its exception stops the loop
    full_steps_only: ClassVar[bool] = False  # whether it does without the light steps

    def run_event(self, event: str, state: State, logger: Logger) -> None:
        """Override it to get every event."""
        if method := getattr(self, event, None):
            method(state, logger)

    def init(self, state: State, logger: Logger) -> None: ...
    def fit_start(self, state: State, logger: Logger) -> None: ...
    def epoch_start(self, state: State, logger: Logger) -> None: ...
    def batch_start(self, state: State, logger: Logger) -> None: ...
    def before_backward(self, state: State, logger: Logger) -> None: ...
    def after_backward(self, state: State, logger: Logger) -> None: ...
    def before_optimizer_step(self, state: State, logger: Logger) -> None: ...
    def after_optimizer_step(self, state: State, logger: Logger) -> None: ...
    def batch_end(self, state: State, logger: Logger) -> None: ...
    def epoch_end(self, state: State, logger: Logger) -> None: ...
    def fit_end(self, state: State, logger: Logger) -> None: ...
    def metric(self, state: State, logger: Logger) -> None: ...

    def close(self, state: State, logger: Logger) -> None:
        """Called once, at the end of the run."""
