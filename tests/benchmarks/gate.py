"""Counts how often `looptap compare --fail-if-slower 5` is right about real runs."""

import json
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
from harness import Sandbox

TRIALS = 20
STEPS = 3000


def main():
    with tempfile.TemporaryDirectory() as folder:
        box = Sandbox(Path(folder))

        def train(name, loop):
            settings = ["--set", f"run_name={name}", "--set", "if_exists=overwrite"]
            box.run("looptap", "run", *settings, "--", "loops", loop, STEPS)

        def against_base(name):
            runs = ("runs/base", f"runs/{name}", "--fail-if-slower", "5", "--json")
            facts = json.loads(
                box.run("sh", "-c", 'looptap compare "$@"; true', "sh", *runs).stdout
            )
            before, after = (run["step_seconds"]["mean"] for run in facts["runs"])
            return facts["passes"], facts["runs"][1]["step_change"]["value"], after / before - 1

        results = {"rerun": [], "slower": []}
        for _ in range(TRIALS):
            train("base", "plain")
            for name, loop in (("rerun", "plain"), ("slower", "faulty_a_tenth_slower")):
                train(name, loop)
                results[name].append(against_base(name))

    print(f"\nThe gate at 5%, in {TRIALS} trials of {STEPS} steps (target: 19 of 20 each)")
    for name, should_pass in (("rerun", True), ("slower", False)):
        passes, changes, means = zip(*results[name], strict=True)
        print(
            f"{name:7} right {passes.count(should_pass)} times; the step time changed by "
            f"{min(changes):+.1%} to {max(changes):+.1%}, "
            f"the mean by {min(means):+.1%} to {max(means):+.1%}"
        )


if __name__ == "__main__":
    main()
