"""Makes an installed looptap portable: bundle.py PREFIX, run by the toolchain's own Python.

It copies in the libraries that looptap needs, under names that no other copy has, leaves only
search paths that begin with $ORIGIN, and gathers the licences.
"""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

TOOLCHAIN = Path(sys.prefix)
# Every Linux has these, and a process must have only one of each.
OF_THE_SYSTEM = re.compile(
    r"(ld-linux-x86-64|lib(c|m|dl|rt|pthread|resolv|util|gcc_s|stdc\+\+))\.so.*"
)
CORE = "liblooptap.so"
# Packages whose code is compiled or linked into looptap's own files.
LINKED_IN = {"cli11", "fmt", "libboost-headers", "nlohmann_json", "yaml-cpp-static"}
LINKED_IN |= {"libstdcxx-devel_linux-64"}


def patchelf(*arguments: str | Path) -> str:
    return subprocess.check_output([TOOLCHAIN / "bin/patchelf", *arguments], text=True)


def is_elf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


class Bundle:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.names: dict[str, str] = {}
        folder.mkdir(exist_ok=True)

    def relink(self, file: Path) -> None:
        needed = patchelf("--print-needed", file).split()
        others = [name for name in needed if not OF_THE_SYSTEM.fullmatch(name)]
        uses_core = any(name.startswith(CORE) for name in others)
        for name in (name for name in others if not name.startswith(CORE)):
            patchelf("--replace-needed", name, self.add(name), file)
        patchelf("--remove-rpath", file)
        if others:
            # An RPATH comes before LD_LIBRARY_PATH, and a RUNPATH would not.
            path = f"$ORIGIN/{os.path.relpath(self.folder, file.parent)}"
            # In a conda environment, plugins need the libstdc++ that their compiler came with.
            path += ":$ORIGIN/../lib" if file.parent.name == "bin" else ""
            path += ":$ORIGIN/.." if uses_core or file.name == "looptap-check" else ""
            patchelf("--force-rpath", "--set-rpath", path, file)
        # Conda writes its folder into libraries, as the place of their settings and modules.
        folder = bytes(TOOLCHAIN)
        file.write_bytes(file.read_bytes().replace(folder, b"/usr".ljust(len(folder), b"/")))

    def add(self, name: str) -> str:
        if name not in self.names:
            source = TOOLCHAIN / "lib" / name
            digest = hashlib.sha256(source.read_bytes().replace(bytes(TOOLCHAIN), b"")).hexdigest()
            self.names[name] = name.replace(".so", f"-{digest[:8]}.so", 1)
            copy = Path(shutil.copy(source, self.folder / self.names[name]))
            patchelf("--set-soname", copy.name, copy)
            self.relink(copy)
        return self.names[name]


def gather_licences(libraries: set[str], folder: Path) -> None:
    index = ["looptap's package holds code of these projects, as conda-forge builds them.", ""]
    for record in sorted((TOOLCHAIN / "conda-meta").glob("*.json")):
        package = json.loads(record.read_text())
        name = package["name"]
        if name not in LINKED_IN and not {f"lib/{each}" for each in libraries} & {
            *package["files"]
        }:
            continue
        source = Path(package["extracted_package_dir"]) / "info/licenses"
        if name.startswith("libstdcxx"):
            source = TOOLCHAIN / "share/licenses/libstdc++"
        shutil.copytree(source, folder / name, dirs_exist_ok=True)
        index.append(f"{name} {package['version']}: {package['license']}")
    (folder / "README").write_text("\n".join(index) + "\n")


def main(prefix: Path) -> None:
    ours = [path for path in prefix.rglob("*") if path.is_file() and is_elf(path)]
    bundle = Bundle(prefix / "lib/looptap/libs")
    for file in ours:
        bundle.relink(file)
    gather_licences(set(bundle.names), prefix / "share/looptap/licenses")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
