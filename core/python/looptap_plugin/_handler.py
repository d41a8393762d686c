import array
import dataclasses
import functools
import json
from collections.abc import Sequence
from typing import IO, Any, ClassVar

from looptap_plugin._plugin import Plugin, Timestamp, option


@dataclasses.dataclass(frozen=True)
class Window:
    """The records of consecutive steps. `pandas.DataFrame(window.columns)` makes a table."""

    index: int
    first_step: int
    active_steps: int
    dropped: int  # records that were lost
    timestamp: Timestamp  # as it closed
    columns: dict[str, Sequence[Any]] = dataclasses.field(repr=False)
    _args: bytes = dataclasses.field(default=b"", repr=False)

    def __len__(self) -> int:
        return len(self.columns["name"])

    @functools.cached_property
    def args(self) -> dict[int, dict[str, Any]]:
        """By row, for the records that have any: a counter's series, or an operator's shapes."""
        return dict(json.loads(b"[" + self._args.removesuffix(b",") + b"]"))


class Column(array.array):  # type: ignore[type-arg]
    """NumPy and pandas take it as it is."""

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        numpy = __import__("numpy")
        values = numpy.frombuffer(self, "?" if self.typecode == "B" else self.typecode)
        return values.astype(dtype or values.dtype, copy=bool(copy))


class Records:
    """Gathers the blocks that core/registry/python/columns.cpp makes."""

    NUMBERS = ("begin_ns", "duration_ns", "self_ns", "step", "thread", "value")
    TEXTS = ("kind", "name", "category", "thread_name")
    FLAGS = {"is_warmup": 1, "is_step": 2, "is_clipped": 4, "is_operator": 16, "is_device": 32}

    def __init__(self) -> None:
        self._numbers = {name: Column("d" if name == "value" else "q") for name in self.NUMBERS}
        self._texts: dict[str, list[str]] = {name: [] for name in self.TEXTS}
        self._flags = bytearray()
        self._known: list[str] = []
        self.args = bytearray()

    def add(self, count: int, new_texts: list[str], block: memoryview) -> None:
        self._known += new_texts
        for column in self._numbers.values():
            column.frombytes(block[: 8 * count])
            block = block[8 * count :]
        for texts in self._texts.values():
            texts += map(self._known.__getitem__, block[: 4 * count].cast("i"))
            block = block[4 * count :]
        self._flags += block[:count]
        self.args += block[count:]

    def columns(self) -> dict[str, Sequence[Any]]:
        flags = {
            name: Column("B", self._flags.translate(bytes(bool(i & bit) for i in range(256))))
            for name, bit in self.FLAGS.items()
        }
        return {**self._texts, **self._numbers, **flags}


class TraceHandler(Plugin):
    """Takes the recorded steps, in a process of its own.

    Override `on_window` for all the records at once, or else Composer's `process_` methods.
    """

    def on_window(self, window: Window) -> None:
        """By default, it calls the three methods below in the order of time."""
        rows = window.columns
        events = []
        for row, (begin, length) in enumerate(
            zip(rows["begin_ns"], rows["duration_ns"], strict=True)
        ):
            # Of two spans with an edge at one time, the outer begins first and ends last.
            events.append((begin, 1, -length, row, True))
            if rows["kind"][row] == "span":
                events.append((begin + length, 0 if length else 2, length, row, False))
        for time, _, _, row, is_start in sorted(events):
            common = {
                "name": rows["name"][row],
                "categories": rows["category"][row].split(",") if rows["category"][row] else [],
                "timestamp": Timestamp(window.timestamp.epoch, rows["step"][row]),
                "wall_clock_time_ns": time,
            }
            if rows["kind"][row] == "span":
                self.process_duration_event(is_start=is_start, **common)
            elif rows["kind"][row] == "instant":
                self.process_instant_event(**common)
            else:
                self.process_counter_event(values=window.args.get(row, {}), **common)

    def process_duration_event(
        self,
        name: str,
        categories: list[str],
        is_start: bool,
        timestamp: Timestamp,
        wall_clock_time_ns: int,
    ) -> None: ...

    def process_instant_event(
        self, name: str, categories: list[str], timestamp: Timestamp, wall_clock_time_ns: int
    ) -> None: ...

    def process_counter_event(
        self,
        name: str,
        categories: list[str],
        timestamp: Timestamp,
        wall_clock_time_ns: int,
        values: dict[str, float],
    ) -> None: ...

    def close(self) -> None:
        """Called once, at the end of the run."""


class FileHandler(TraceHandler):
    """Writes a file for each window, in RUN/NAME/. looptap names, rotates and uploads them."""

    extension: ClassVar[str] = ".txt"
    is_binary: ClassVar[bool] = False

    folder: str = option("{run_name}/<name>", "Where the files go, under output_dir.")
    filename: str = option("ba{batch}-rank{rank}<extension>", "The name of each window's file.")
    artifact_name: str | None = option(
        "{run_name}/<name>/ba{batch}-rank{rank}<extension>",
        "The name that stores give each file; null keeps it from them.",
    )
    overwrite: bool = option(False, "Replace an earlier run's files, whatever if_exists says.")
    num_traces_to_keep: int = option(
        -1, "Keep only this many of the newest files; -1 keeps all.", min=-1
    )

    def write(self, window: Window, file: IO[Any]) -> None:
        raise NotImplementedError
