"""Import this before torch, and a script starts and ends a third sooner.

Python's collector would otherwise go through torch's objects again and again while they are made,
and once more at the exit. The script's own objects are collected as usual. Scripts that leave this
out cover the usual order, in which the first optimizer imports torch._dynamo.
"""

import gc
import importlib

gc.disable()
importlib.import_module("torch._dynamo")
gc.freeze()
gc.enable()
