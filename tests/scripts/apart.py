"""Runs each loop of a script in a process and a folder of its own: apart.py SCRIPT NAME:STEPS...

The processes are forks of this one, so torch is imported once for all of them.
"""

import importlib
import os
import sys
from pathlib import Path

script = importlib.import_module(sys.argv[1])
for argument in sys.argv[2:]:
    name, steps = argument.split(":")
    if os.fork() == 0:
        Path(name).mkdir()
        os.chdir(name)
        for descriptor, file in ((1, "output.txt"), (2, "errors.txt")):
            os.dup2(os.open(file, os.O_WRONLY | os.O_CREAT), descriptor)
        importlib.import_module("mistakes").run(script.CASES[name], int(steps))
        sys.exit()
    if os.wait()[1] != 0:
        sys.exit(Path(name, "errors.txt").read_text())
