"""Opens and closes the one run that a script has at a time."""

import atexit
import contextlib
import dataclasses
import multiprocessing.process
import multiprocessing.util
import os
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from _looptap import binding, models, native, optimizers

# With these gone, the programs that a script starts once it trains are left alone.
_OF_SCRIPTS = ("LOOPTAP_PYTHON", "LOOPTAP_SEED")
_OF_CONFIG = ("LOOPTAP_CONFIG", "LOOPTAP_SECTION", "LOOPTAP_SET", "LOOPTAP_EXPERIMENT")

# A script's runs and its workers' are one job. At a prompt, a cell is run again to replace its run.
if not hasattr(sys, "ps1"):
    os.environ.setdefault("LOOPTAP_JOB", f"{os.getpid()}-{time.time_ns()}")


@dataclasses.dataclass(eq=False)
class OpenRun:
    name: str
    folder: Path
    looks_at_loop: bool
    is_automatic: bool  # the script has not asked for it
    process: int = dataclasses.field(default_factory=os.getpid)


current: OpenRun | None = None
# Whether `looptap run` has started the script, which has had no run yet.
is_awaited = False
closed_count = 0


def _rank_and_world_size() -> tuple[int, int]:
    """Not every launcher sets RANK. With no world, the core reads the variables."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return 0, 0


def _name_of_worker() -> str:
    """What tells a worker of multiprocessing from the others, in each launch of the script."""
    process: Any = multiprocessing.current_process()
    world_size = _rank_and_world_size()[1] or os.environ.get("WORLD_SIZE", "1")
    if not process._identity or str(world_size) != "1":  # ranks share a folder
        return ""
    origin = getattr(getattr(process, "_target", None), "__module__", "")
    if origin in ("multiprocessing.pool", "concurrent.futures.process"):
        # A pool deals out its tasks differently each time, so this name must not come again.
        return f"pool-{os.getpid()}-{time.time_ns()}"
    return "process-" + "-".join(map(str, process._identity))


@contextlib.contextmanager
def _worker_named() -> Iterator[None]:
    given = os.environ.get("LOOPTAP_WORKER", "")
    name = "" if given else _name_of_worker()
    if name:
        os.environ["LOOPTAP_WORKER"] = name
    try:
        yield
    finally:
        if name:
            del os.environ["LOOPTAP_WORKER"]


def _load_binding(file: str) -> bool:
    """False if it cannot be had, and the config is one that the script may go without."""
    try:
        binding.load()
    except Exception as error:
        if "LOOPTAP_BEST_EFFORT" not in os.environ or file != config_of_environment()[0]:
            raise
        if not isinstance(error, native.ConfigError):  # of which the command has warned
            binding.say(f"looptap: warning: the program runs unobserved: {error}")
        return False
    return True


def open_run(
    file: str = "",
    section: str = "",
    experiment: str = "",
    assignments: Sequence[str] = (),
    is_automatic: bool = False,
) -> OpenRun:
    global current, is_awaited
    is_awaited = False
    if sys.executable:  # for plugins in Python, which then find the script's libraries
        os.environ.setdefault("LOOPTAP_INTERPRETER", sys.executable)
    if (file or assignments) and not _load_binding(file):
        file, assignments = "", ()
    ranks = _rank_and_world_size()
    with _worker_named():
        name, folder, looks_at_loop = native.open_run(
            os.fsencode(file), section, experiment, assignments, ranks, is_automatic
        )
    current = OpenRun(name, Path(os.fsdecode(folder)), looks_at_loop, is_automatic)
    if file and "LOOPTAP_CHILDREN" not in os.environ:
        for variable in _OF_SCRIPTS + (_OF_CONFIG if is_automatic else ()):
            os.environ.pop(variable, None)
    if looks_at_loop:
        models.tap_classes()
        optimizers.install()
        native.settle_soon()
    # Registered now, so that it runs before the handlers of the libraries that are loaded already.
    atexit.unregister(_end_with_script)
    atexit.register(_end_with_script)
    if multiprocessing.parent_process() is not None:  # such a child may run no atexit handlers
        multiprocessing.util.Finalize(None, _end_with_script, exitpriority=100)
    return current


def config_of_environment() -> tuple[str, str]:
    return os.environ.get("LOOPTAP_CONFIG", ""), os.environ.get("LOOPTAP_SECTION", "")


def ensure_run() -> None:
    """Outside `looptap run`, the run that this makes writes nothing."""
    if current is not None:
        return
    try:
        open_run(*(config_of_environment() if is_awaited else ("", "")), is_automatic=True)
    except (native.ConfigError, SystemExit) as error:
        if isinstance(error, native.ConfigError):
            binding.say(error)  # the script expects no such exception
        if multiprocessing.parent_process() is not None:  # a pool waits for a worker that exits
            raise RuntimeError("looptap has refused its config, for the reason above") from None
        raise SystemExit(2) from None


def close_run() -> None:
    global current, closed_count
    current = None
    closed_count += 1
    native.close_run()


def end_run(error: BaseException | None) -> None:
    """As the script, or the run's `with` block, ends by this exception or by none."""
    global current, closed_count
    ended, current = current, None
    closed_count += 1
    if isinstance(error, SystemExit):
        # A launcher's wrapper turns an exception into an exit status.
        error = error.__context__ if error.code else None
    if ended is not None and ended.process == os.getpid():
        native.end_run(error)


def _end_with_script() -> None:
    # At a prompt, the last exception has ended nothing.
    uncaught = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    end_run(uncaught)


def end_with_child_processes() -> None:
    """multiprocessing catches a child's exception, and has forgotten it by the time of atexit."""
    process_class: Any = multiprocessing.process.BaseProcess
    real_bootstrap = process_class._bootstrap

    def bootstrap(process: Any, *arguments: Any, **keywords: Any) -> Any:
        real_run = process.run

        def run() -> None:
            try:
                real_run()
            except BaseException as error:
                end_run(error)
                raise

        process.run = run
        return real_bootstrap(process, *arguments, **keywords)

    process_class._bootstrap = bootstrap
