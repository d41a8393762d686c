"""Runs clang-tidy on all C and C++, in the units that the build has: tidy.py BUILD [PATTERN].

File by file, each would pay for its headers again, and it would take three times as long.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# Users, tests and packaging build these, against the public headers alone.
UNBUILT = ("core/cli/templates/*.cpp", "tests/compat/v*/plugins.cpp", "packaging/*.cpp")

# Its default depth would take half of CI's time.
ANALYSER = ("-Xclang", "-analyzer-config", "-Xclang", "mode=shallow,max-nodes=5000")


@dataclass
class Unit:
    sources: list[Path]
    flags: list[str]


def output_of(*command: str) -> str:
    return subprocess.check_output(command, text=True, cwd=ROOT).strip()


def units_in(build: Path) -> list[Unit]:
    units = []
    for entry in json.loads((build / "compile_commands.json").read_text()):
        file = Path(entry["file"])
        joined = (
            re.findall(r'#include "(.*)"', file.read_text()) if "Unity" in file.parts else [file]
        )
        words = shlex.split(entry["command"])
        units.append(Unit([Path(source) for source in joined], words[1 : words.index("-o")]))
    for pattern in UNBUILT:
        units += [
            Unit([file], ["-std=c++17", f"-I{ROOT}/core/include"]) for file in ROOT.glob(pattern)
        ]
    return units


def each_source_once(units: list[Unit]) -> list[Unit]:
    """A source that is built in several ways stays in the unit that defines the most macros."""
    seen: set[Path] = set()
    for unit in sorted(units, key=lambda unit: -sum(f.startswith("-D") for f in unit.flags)):
        unit.sources = [source for source in unit.sources if source.resolve() not in seen]
        seen |= {source.resolve() for source in unit.sources}
    return [unit for unit in units if unit.sources]


def findings_in(unit: Unit, joined: Path) -> str:
    joined = joined.with_suffix(unit.sources[0].suffix)
    note = "// NOLINT(bugprone-suspicious-include)"
    joined.write_text("".join(f'#include "{source}"  {note}\n' for source in unit.sources))
    gcc = [
        f"--gcc-install-dir={Path(output_of('g++', '-print-file-name=include')).parent}",
        f"--sysroot={output_of('g++', '-print-sysroot')}",
        f"-idirafter{ROOT}/.dev/env/include",
        "-Wno-unknown-warning-option",
        "-Wno-unused-command-line-argument",  # the build passes --param, which only GCC uses
    ]
    file = joined if len(unit.sources) > 1 else unit.sources[0]
    tidy = ["clang-tidy", "--quiet", f"--config-file={ROOT}/.clang-tidy", str(file)]
    result = subprocess.run(
        [*tidy, "--", *unit.flags, *gcc, *ANALYSER], capture_output=True, text=True
    )
    return (result.stdout or result.stderr or f"{file}: it crashed\n") if result.returncode else ""


def main(build: Path, pattern: str) -> int:
    units = each_source_once(units_in(build))
    listed = output_of("git", "ls-files", "-co", "--exclude-standard", "*.c", "*.cpp").splitlines()
    unseen = {ROOT / name for name in listed} - {s.resolve() for u in units for s in u.sources}
    units = [unit for unit in units if any(re.search(pattern, str(s)) for s in unit.sources)]
    units.sort(key=lambda unit: -len(unit.sources))
    (build / "tidy").mkdir(exist_ok=True)
    # By this name, the static analyser knows to follow the included .cpp files too.
    names = [build / f"tidy/UnifiedSource{number}" for number in range(len(units))]
    status = 0
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for findings in pool.map(findings_in, units, names):
            print(findings, end="", flush=True)
            status |= bool(findings)
    for file in sorted(unseen):
        print(f"{file}: no target builds it, so it was not checked")
    return status | bool(unseen)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve(), sys.argv[2] if len(sys.argv) > 2 else ""))
