"""Sets the shares that looptap infers beside those that the loops of tests/loops measure."""

import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
from harness import Sandbox
from loop_shapes import STEPS, Observed

SECONDS = 3


def main():
    print(f"\n{'Shares, inferred/measured':26} {'worst':>6} {'looptap':>8}  (target: 5 points)")
    with tempfile.TemporaryDirectory() as folder:
        box = Sandbox(Path(folder))
        for name in sys.argv[1:] or sorted(STEPS):
            seconds = []
            for steps in (1, 1 + STEPS[name]):
                start = time.monotonic()
                box.run("loops", name, steps)
                seconds.append(time.monotonic() - start)
            steps = round(STEPS[name] * SECONDS / max(seconds[1] - seconds[0], 0.05))
            run = Observed(box, "loops", name, steps)
            shares, truth = run.report["shares"], run.true_shares()
            ours = shares.pop("looptap")
            # The loop cannot tell our time from its own, so both sides are taken without it.
            pairs = {key: (share / (1 - ours), truth.get(key, 0)) for key, share in shares.items()}
            worst = max(abs(inferred - true) for inferred, true in pairs.values())
            parts = [
                f"{k} {100 * a:.0f}/{100 * b:.0f}" for k, (a, b) in pairs.items() if a + b > 0.02
            ]
            print(
                f"{name:26} {100 * worst:6.1f} {100 * ours:8.1f}  {', '.join(parts)}", *run.findings
            )


main()
