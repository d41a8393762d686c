"""Runs plugins for core/registry/python, in a process of their own or in the script's."""

import dataclasses
import errno
import functools
import importlib.util
import json
import math
import os
import select
import signal
import socket
import struct
import sys
import threading
import traceback
import types
from pathlib import Path
from typing import Any

from looptap_plugin import Action, Callback, Logger, OptionError, RunInfo, State, Timestamp, Window
from looptap_plugin._declaration import Refusal, classes_in, describe, id_of, parameters_of
from looptap_plugin._handler import Records
from looptap_plugin._speed_up import SpeedUp

_NOT_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
_SIZES = struct.Struct("=QQ")  # of a message's JSON, and of the bytes after it
_CHANNEL = 3


def _load(file: Path) -> types.ModuleType:
    """Anew for each run, since a notebook's user may have edited it."""
    name = f"looptap_plugins.{file.stem}"  # its own name might hide a library
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = str(file)
    exec(compile(importlib.util.decode_source(file.read_bytes()), file, "exec"), vars(module))
    return module


def _plain(value: Any) -> Any:
    """As strict JSON can hold it."""
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    if isinstance(value, dict):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    if value is None or isinstance(value, int | float):
        return value
    return _plain(value.tolist() if hasattr(value, "tolist") else str(value))


def _with_numbers(fields: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _NOT_FINITE.get(each, each) if isinstance(each, str) else each
        for key, each in fields.items()
    }


def _failure(error: BaseException) -> dict[str, Any]:
    if isinstance(error, Refusal | OptionError):
        return {"message": str(error), "option": getattr(error, "option", "")}
    trace = traceback.TracebackException.from_exception(error)
    trace.stack[:] = [it for it in trace.stack if Path(it.filename).parent != Path(__file__).parent]
    places = [f"{Path(it.filename).name}:{it.lineno} in {it.name}" for it in trace.stack[::-1]]
    message = f"{type(error).__name__}: {error}"
    return {
        "message": message + (f" (at {', called from '.join(places)})" if places else ""),
        "traceback": "".join(trace.format()).rstrip(),
        "is_disk_full": isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT),
    }


class Instance:
    """Each public method is a call that the host can make."""

    def __init__(self) -> None:
        self.plugin: Any = None
        self._records = Records()
        self._timestamp = Timestamp()
        self._metrics: dict[str, float] | None = None

    def describe(self, file: str) -> dict[str, Any]:
        return describe(_load(Path(file)), Path(file).stem)

    def create(self, file: str, rule: str, options: dict[str, Any]) -> None:
        classes: list[Any] = classes_in(_load(Path(file)))
        cls = next(each for each in classes if not rule or id_of(each) == rule)
        taken = parameters_of(cls)
        self.plugin = cls(**{name: options[name] for name in taken})
        vars(self.plugin).update({name: options[name] for name in options.keys() - taken})
        if isinstance(self.plugin, SpeedUp):
            self.plugin._name = Path(file).stem
        self.plugin.check()

    def start(self, run: dict[str, Any], hears_metrics: bool) -> None:
        self._metrics = {} if hears_metrics else None
        self.plugin.run = RunInfo(folder=Path(run.pop("folder")), **run)
        self.plugin.start()

    def close(self, metrics: dict[str, float]) -> None:
        if isinstance(self.plugin, Callback):
            self.plugin.close(self._state({}, metrics), Logger(self.plugin))
        elif hasattr(self.plugin, "close"):
            self.plugin.close()

    def action(self, timestamp: list[Any]) -> int:
        action = self.plugin.action(Timestamp(*timestamp))
        if not isinstance(action, Action):
            raise Refusal(f"its `action` must return an Action, and has returned {action!r}")
        return action

    def _state(self, args: dict[str, Any], metrics: dict[str, float]) -> State:
        if self._metrics is not None:
            self._metrics.update(metrics)
        return State(self._timestamp, args, self.plugin, self._metrics)

    def event(
        self, name: str, timestamp: list[Any], args: dict[str, Any], metrics: dict[str, float]
    ) -> None:
        self._timestamp = Timestamp(*timestamp)
        self.plugin.run_event(name, self._state(args, metrics), Logger(self.plugin))

    def open_window(self) -> None:
        self._records = Records()

    def add_records(self, count: int, texts: list[str], block: bytes) -> None:
        self._records.add(count, texts, memoryview(block))

    def close_window(self, counts: list[int], timestamp: list[Any], file: str) -> None:
        records, self._records = self._records, Records()
        index, first_step, active_steps, dropped = counts
        window = Window(index, first_step, active_steps, dropped, Timestamp(*timestamp), {})
        window = dataclasses.replace(window, columns=records.columns(), _args=bytes(records.args))
        if not file:
            self.plugin.on_window(window)
            return
        text: dict[str, Any] = {} if self.plugin.is_binary else {"encoding": "utf-8", "newline": ""}
        with open(file, "w" if text else "wb", **text) as stream:
            self.plugin.write(window, stream)

    def judge(self) -> None:
        self.plugin._read = _read_topic
        self.plugin.judge()


_instances: dict[int, Instance] = {}


def answer(request: bytes, block: bytes = b"") -> bytes:
    arguments = json.loads(request, object_hook=_with_numbers)
    number, call = arguments.pop("instance"), arguments.pop("call")
    if call == "destroy":
        _instances.pop(number, None)
        return b"{}"
    instance = _instances.get(number) or _instances.setdefault(number, Instance())
    reply = {}
    try:
        reply["result"] = getattr(instance, call)(**arguments, **{"block": block} if block else {})
    except KeyboardInterrupt:  # it is meant for the script
        raise
    except BaseException as error:
        reply["error"] = _failure(error)
    reply["actions"] = getattr(instance.plugin, "__dict__", {}).pop("_actions", [])
    return json.dumps(_plain(reply)).encode()


# ---- In a process of its own ----


@functools.cache
def _channel() -> Any:
    return socket.socket(fileno=_CHANNEL).makefile("rwb")


def _send(message: bytes) -> None:
    _channel().write(_SIZES.pack(len(message), 0) + message)
    _channel().flush()


def _receive() -> tuple[bytes, bytes]:
    if len(sizes := _channel().read(_SIZES.size)) < _SIZES.size:
        os._exit(0)
    message, block = map(_channel().read, _SIZES.unpack(sizes))
    return message, block


def _read_topic(topic: str) -> list[dict[str, Any]]:
    _send(json.dumps({"read": topic}).encode())
    problem, facts = _receive()
    if problem != b"null":
        raise LookupError(json.loads(problem))
    return list(json.loads(facts, object_hook=_with_numbers))


def _end_with_host() -> None:
    """Also while a plugin hangs."""
    watch = select.poll()
    watch.register(_CHANNEL, select.POLLRDHUP)
    watch.poll()
    os._exit(0)


def main() -> None:
    os.setsid()  # Ctrl-C is for the program, whose run then closes this plugin
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    os.closerange(_CHANNEL + 1, os.sysconf("SC_OPEN_MAX"))
    os.set_inheritable(_CHANNEL, False)
    threading.Thread(target=_end_with_host, daemon=True).start()
    while True:
        _send(answer(*_receive()))
