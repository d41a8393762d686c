"""Measures what each piece of advice on speed gains, by the program's own clock."""

import re
import statistics
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))

from harness import Sandbox
from mishaps import under_looptap

# The program, its steps, and the advice that FIXED=1 takes.
CASES = [
    ("slow_disk", 300, "Prepare batches ahead"),
    ("reading_thread", 300, "run it on more threads at once"),
    ("actor_thread", 300, "Make that function faster"),
    ("row_copies", 600, "Use one operator on the whole batch"),
    ("one_pass_for_each_example", 300, "make one pass over all"),
    ("rollout_with_graph", 48, "NoGradGuard"),
    ("serve_with_graph", 20_000, "NoGradGuard"),
    ("pooling", 100, "ChannelsLast"),
    ("embedding", 300, "With the option `sparse`"),
    ("many_threads", 1000, "Set OMP_NUM_THREADS"),
]
PAIRS = 5


def seconds(box, name, steps, **env):
    errors = box.run("loops", f"program_{name}", steps, **env).stderr
    return float(re.search(r"own clock: (\S+)", errors)[1])


def main():
    with tempfile.TemporaryDirectory() as folder:
        box = Sandbox(Path(folder))
        for name, steps, advice in CASES:
            command = under_looptap("loops", f"program_{name}", "if_exists=overwrite", steps=steps)
            given = "" if advice in box.run(*command).stderr else ", which was NOT given"
            gains = [
                seconds(box, name, steps) / seconds(box, name, steps, FIXED=1) for _ in range(PAIRS)
            ]
            print(
                f"{name}: {statistics.median(gains):.2f} times as fast "
                f'({min(gains):.2f} to {max(gains):.2f}) after "{advice}"{given}'
            )


if __name__ == "__main__":
    main()
