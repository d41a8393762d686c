"""Scores the report's findings on planted faults and on sound runs: findings.py [SEED...]"""

import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))

from harness import Sandbox
from health_suite import FAULTS, SOUND, report_on


def show(name, seed, findings):
    for finding in findings:
        if finding["kind"] != "hotspot":
            print(f"  {name}, seed {seed}: {finding['severity']}: {finding['text']}")


def main(seeds):
    named = quiet = 0
    with tempfile.TemporaryDirectory() as folder:
        box = Sandbox(Path(folder))
        for seed in seeds:
            for name, fault in FAULTS.items():
                findings = report_on(box, f"faulty_{name}", seed)["findings"]
                named += fault.is_named_by(findings)
                if not fault.is_named_by(findings):
                    print(f"missed {name}, seed {seed}")
                    show(name, seed, findings)
            for name in SOUND:
                report = report_on(box, f"healthy_{name}", seed)
                quiet += report["verdict"] == "sound"
                if report["verdict"] != "sound":
                    show(name, seed, report["findings"])
    print(f"planted faults that were named: {named} of {len(seeds) * len(FAULTS)}")
    print(f"sound runs without a warning: {quiet} of {len(seeds) * len(SOUND)}")


if __name__ == "__main__":
    main([int(word) for word in sys.argv[1:]] or range(300, 305))
