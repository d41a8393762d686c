"""What `looptap run` puts first on PYTHONPATH. It does nothing until the script imports torch."""

import os
import sys

TYPE_CHECKING = False  # importing typing would slow the start of every script
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

HERE = os.path.dirname(__file__)


class Finder:
    """Finds looptap's packages, and notices when torch has been imported."""

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        if name in ("looptap", "_looptap", "looptap_plugin"):
            from importlib.machinery import PathFinder

            return PathFinder.find_spec(name, [os.path.dirname(HERE)])
        if name != "torch" or "LOOPTAP_PYTHON" not in os.environ:
            return None
        others = (each for each in sys.meta_path if not isinstance(each, Finder))
        spec = next(filter(None, (each.find_spec(name, path, target) for each in others)), None)
        loader: Any = spec and spec.loader
        if loader is not None:
            execute = loader.exec_module

            def execute_and_observe(module: "ModuleType") -> None:
                del loader.exec_module
                execute(module)
                observe()

            loader.exec_module = execute_and_observe
        return spec


def observe() -> None:
    try:
        from _looptap import following

        following.follow_unasked()
    except Exception as error:
        import contextlib

        with contextlib.suppress(AttributeError, OSError, ValueError):  # it may be closed
            sys.stderr.write(f"looptap: warning: the program runs unobserved: {error}\n")


sys.path[:] = [entry for entry in sys.path if entry != HERE]
sys.meta_path.insert(0, Finder())

# The import system now finds the sitecustomize that this one was hiding, if there is any.
own = sys.modules.pop(__name__)
try:
    __import__(__name__)
except ImportError as error:
    if error.name != __name__:
        raise
finally:
    sys.modules.setdefault(__name__, own)
