"""What `./dev package` writes, and what must hold for it with any LibTorch."""

import functools
import shutil
import subprocess
import sys
from pathlib import Path

from harness import ROOT, Trace
from unmodified import check_unmodified


@functools.cache
def packages():
    """The wheel and the archive."""
    return [
        Path(line)
        for line in subprocess.check_output([ROOT / "dev", "package"], text=True).splitlines()
    ]


def unpacked_archive(box):
    shutil.unpack_archive(packages()[1], box / "my tools", filter="data")
    (prefix,) = (box / "my tools").iterdir()
    return prefix


def install_the_wheel(box):
    """Into a new virtual environment, the folder `venv`."""
    box.run(sys.executable, "-m", "venv", "--system-site-packages", "venv")
    box.run("venv/bin/pip", "install", "--no-index", packages()[0], PYTHONPATH="")


def compile_against(box, libtorch, program, *sources_and_flags):
    """With the system's compiler alone."""
    include, lib = Path(libtorch) / "include", Path(libtorch) / "lib"
    box.run(
        *("/usr/bin/g++", "-B/usr/bin", "-std=c++20", *sources_and_flags, "-o", program),
        *(f"-I{include}", f"-I{include}/torch/csrc/api/include"),
        *(f"-L{lib}", "-ltorch_cpu", "-lc10"),
        f"-Wl,-rpath,{lib},--disable-new-dtags,--allow-shlib-undefined",
    )
    return box / program


def compile_unmodified(box, libtorch):
    return compile_against(box, libtorch, "trainer", ROOT / "examples/unmodified/main.cpp")


def check_first_use(box, looptap, libtorch, version):
    program = compile_unmodified(box, libtorch)
    box.env |= {
        "PATH": f"{looptap.parent}:/usr/bin:/bin",
        "CXX": "",
        "LOOPTAP_CACHE_DIR": str(box / "a cache"),
    }
    operators = "profiler.torch_prof_record_shapes=true"
    command = [looptap, "run", "--set", f"run_name={version}", "--set", operators, "--", program]
    first = box.run(*command)
    assert f"building the part for LibTorch {version}" in first.stderr
    assert first.stdout == box.run(program).stdout
    assert Trace(box / f"runs/{version}/traces/node0.json").find("aten::addmm")
    assert "forward/features.0 (Conv2d)" in (box / f"runs/{version}/report.html").read_text()

    box.env["CXX"] = "none"  # from here on, the cache has to serve
    for kind in ("cnn", "gan"):
        check_unmodified(box, looptap, program, kind)
