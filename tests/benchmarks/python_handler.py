"""How many records a second reach a handler in Python, as a pandas table."""

import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
from harness import Sandbox, profiler

HANDLER = """
import pandas
from looptap_plugin import TraceHandler

class Table(TraceHandler):
    def on_window(self, window):
        self.info(str(len(pandas.DataFrame(window.columns))))
"""


def seconds_for(box, steps):
    """Of a whole run, whose loop does nothing but record, and waits for the handler."""
    windows = {"cyclic": {"warmup": 0, "active": 250, "repeat": 0}}
    config = profiler(windows, [{"table": {"when_full": "block"}}], batches=steps, spans=1000)
    began = time.monotonic()
    errors = box.train(config, "plugin_paths=.", LOOPTAP_INTERPRETER=sys.executable).stderr
    rows = sum(int(line.split()[-1]) for line in errors.splitlines() if " table: " in line)
    return time.monotonic() - began, rows


with tempfile.TemporaryDirectory() as folder:
    box = Sandbox(Path(folder))
    box.write("table.py", HANDLER)
    rates = []
    for _ in range(3):
        (start_up, few), (seconds, rows) = seconds_for(box, 1), seconds_for(box, 5000)
        rates.append((rows - few) / (seconds - start_up))
    print(f"\nA handler in Python: {sorted(rates)[1] / 1e6:.1f} million records a second.")
