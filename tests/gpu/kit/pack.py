"""Writes dist/looptap-gpu-kit.tar.gz: the sources, and the libraries that they build with."""

import json
import re
import shlex
import subprocess
import sys
import sysconfig
import tarfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
PREFIX = Path(sys.prefix)
SOURCES = ["CMakeLists.txt", "cmake", "configs", "core", "plugins", "tests/gpu"]
HEADERS = ["CLI", "dwarf.h", "elfutils", "fmt", "gelf.h", "libelf.h", "nlohmann", "yaml-cpp"]
HEADERS += ["zconf.h", "zip.h", "zipconf.h", "zlib.h"]
# Boost picks these by compiler and system, so all of them have to be there.
BOOST_FOLDERS = ["config", "core", "dll", "predef", "system"]
LIBRARIES = ["libdw.so", "libelf.so", "libyaml-cpp.a", "libz.so", "libzip.so"]


def output_of(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


def boost_headers():
    """Those that the sources include, since all of Boost's are too large."""
    units = json.loads((ROOT / "build/compile_commands.json").read_text())
    headers = {PREFIX / "include/boost" / folder for folder in BOOST_FOLDERS}
    for unit in units:
        if re.match(r"build/(core|plugins)", str(Path(unit["file"]).relative_to(ROOT))):
            words = shlex.split(unit["command"])
            listed = output_of(
                *words[: words.index("-o")], "-M", unit["file"], cwd=unit["directory"]
            )
            headers |= {
                Path(word).resolve() for word in listed.split() if "/include/boost/" in word
            }
    return {header for header in headers if headers.isdisjoint(header.parents)}


def libraries():
    """By the names that the linker and the loader ask for, each with what it needs in turn."""
    found = {}
    for name in LIBRARIES:
        file = PREFIX / "lib" / name
        found[name] = file
        if file.suffix == ".so":
            found[re.search(r"soname: \[(.*)\]", output_of("readelf", "-d", file))[1]] = file
            for needed, path in re.findall(r"(\S+) => (/\S+)", output_of("ldd", file)):
                if Path(path).resolve().is_relative_to(PREFIX) and not re.match(
                    "libgcc|libstdc", needed
                ):
                    found[needed] = Path(path)
    return found


def main():
    kit = ROOT / "dist/looptap-gpu-kit.tar.gz"
    kit.parent.mkdir(exist_ok=True)
    unfinished = kit.with_name(".kit")
    top = Path("looptap-gpu-kit")
    with tarfile.open(unfinished, "w:gz") as archive:
        for name in output_of(
            "git", "ls-files", "-co", "--exclude-standard", *SOURCES, cwd=ROOT
        ).splitlines():
            archive.add(ROOT / name, top / "looptap" / name)
        for header in [*(PREFIX / "include" / name for name in HEADERS), *boost_headers()]:
            archive.add(header, top / "libraries" / header.relative_to(PREFIX))
        archive.add(sysconfig.get_path("include"), top / "libraries/include/python")
        for name, file in libraries().items():
            archive.add(file.resolve(), top / "libraries/lib" / name)
        archive.add(ROOT / "tests/gpu/kit/run", top / "run")
    unfinished.replace(kit)
    print(f"Wrote {kit}, {kit.stat().st_size / 2**20:.1f} MiB. On the machine with the GPU:")
    print(f"\n  tar xf {kit.name} && {top}/run")


main()
