"""The private side of looptap for Python. Importing it loads the extension, as `native`."""

import importlib.machinery
import importlib.util
import sys
import sysconfig
from pathlib import Path

_EXTENSION = "lib/looptap/python.so"


def _find_prefix() -> Path:
    for folder in Path(__file__).parents:
        if (folder / _EXTENSION).exists():
            return folder
    raise ImportError(
        f"looptap finds no {_EXTENSION} above {Path(__file__).parent}. Install its wheel, or build "
        "it with Python's headers at hand"
    )


def _load_extension() -> None:
    if sys.hexversion < 0x030A0000 or sysconfig.get_config_var("Py_GIL_DISABLED"):
        raise ImportError("looptap needs Python 3.10 or later, and not a free-threaded build")
    loader = importlib.machinery.ExtensionFileLoader(f"{__name__}.native", str(PREFIX / _EXTENSION))
    spec = importlib.machinery.ModuleSpec(loader.name, loader, origin=loader.path)
    sys.modules[loader.name] = globals()["native"] = importlib.util.module_from_spec(spec)


PREFIX = _find_prefix()
_load_extension()
