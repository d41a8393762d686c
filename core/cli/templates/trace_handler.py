"""A trace handler gets each window of recorded steps, in a process of its own.

To try it without training: looptap replay CONFIG TRACE.json
"""

import csv
from typing import IO

from looptap_plugin import FileHandler, Window, option


class MyPlugin(FileHandler):
    """Writes each window's spans as CSV."""

    extension = ".csv"

    # An option is a typed field.
    over_ms: float = option(0.0, "Leave out spans that are shorter.", min=0)

    def write(self, window: Window, file: IO[str]) -> None:
        # With pandas at hand, pandas.DataFrame(window.columns) is a table of all the records.
        names = ("kind", "is_warmup", "is_clipped", "step", "name", "duration_ns")
        table = csv.writer(file)
        table.writerow(["step", "name", "ms"])
        for kind, is_warmup, is_clipped, step, name, ns in zip(
            *(window.columns[each] for each in names), strict=True
        ):
            if kind == "span" and not is_warmup and not is_clipped and ns >= self.over_ms * 1e6:
                # A spreadsheet would take some names for formulas.
                text = "'" + name if name.startswith(("=", "+", "-", "@")) else name
                table.writerow([step, text, ns / 1e6])
