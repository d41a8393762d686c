"""A loop's own measure of its steps, as tests/loops/truth.hpp has it."""

import sys
import time

marks = {}


def mark(step=None):
    marks[len(marks) if step is None else step] = time.monotonic()


def tell():
    times = sorted(marks.values())
    marks.clear()
    if len(times) >= 4:
        least, most = times[-2] - times[1], time.monotonic() - times[0]
        print(f"own clock: {least:.6f} {most:.6f} {len(times)}", file=sys.stderr)
