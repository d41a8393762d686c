"""Loads the part of looptap that needs LibTorch, which the command builds at first use."""

import functools
import os
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any

import torch

from _looptap import PREFIX, native

_SAMPLE = torch.empty(0, device="cpu")  # made now, before the script can be profiling


def say(line: object) -> None:
    """Unlike print, it neither fails nor goes to standard output if standard error is closed."""
    native.print_line(os.fsencode(str(line)))


def _library_folders() -> list[bytes]:
    """Where code is not the script's own, so that a stack names the line that has called it."""
    torch_folder = Path(torch.__file__).parent
    folders = [Path(sysconfig.get_path("stdlib")), torch_folder, torch_folder.with_name("numpy")]
    folders += [Path(__file__).parent, Path(__file__).parent.with_name("looptap")]
    if "IPython" in sys.modules:  # these lie around each cell
        kernel = map(sys.modules.get, ("IPython", "ipykernel", "tornado", "traitlets"))
        folders += [Path(each.__path__[0]) for each in kernel if each is not None]
    return [os.fsencode(folder) + b"/" for folder in folders]


def name_cells() -> None:
    """A notebook's cells are files with made-up names."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    for file, number in getattr(shell and shell.compile, "_filename_map", {}).items():
        native.name_file(file, f"In[{number}]")


def _learn_stacks() -> None:
    names: dict[str, Any] = {"co_qualname": "a sample"} if sys.version_info >= (3, 11) else {}
    sample = _learn_stacks.__code__.replace(co_firstlineno=123_456_789, **names)
    try:
        native.learn_stacks(sample, _library_folders())
    except native.Error as error:
        say(f"looptap: warning: no source lines will be named, since {error}")


@functools.cache
def load() -> None:
    """Raises ConfigError if it cannot be built."""
    found = subprocess.run(
        [PREFIX / "bin/looptap", "find-binding", Path(torch.__file__).parent],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
    )
    if found.returncode != 0:
        raise native.ConfigError("looptap cannot observe this torch, for the reason above")
    native.learn_tensors(torch._C.TensorBase, _SAMPLE)
    native.load_binding(found.stdout.removesuffix(b"\n"))
    _learn_stacks()
