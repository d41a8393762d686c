"""The archive and the wheel, with the LibTorch that ./dev has."""

import json
import re
import signal
import sys

import pytest
import torch
from consumer import FIND_PACKAGE, profile_own_loop
from harness import BUILD, ROOT, profiler
from portable import (
    check_first_use,
    compile_unmodified,
    install_the_wheel,
    packages,
    unpacked_archive,
)

SCRIPT = """
import torch
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters())
for _ in range(20):
    model(torch.randn(8, 4)).square().mean().backward()
    optimizer.step()
"""


def test_the_archive_refers_to_nothing_outside_itself(box):
    prefix = unpacked_archive(box)
    files = {path: path.read_bytes() for path in prefix.rglob("*") if path.is_file()}
    assert [path for path, content in files.items() if bytes(ROOT) in content] == []
    binaries = [path for path, content in files.items() if content.startswith(b"\x7fELF")]
    dynamic = box.run("readelf", "-d", *binaries).stdout
    assert all(
        re.fullmatch(r"(:?\$ORIGIN[^:]*)+", path)
        for path in re.findall(r"PATH\).*\[(.*)\]", dynamic)
    )
    assert "torch" not in "".join(re.findall("NEEDED.*", dynamic))
    bundled = {path.name.split("-")[0] for path in (prefix / "lib/looptap/libs").iterdir()}
    assert {"libcurl", "libzip", "libdw"} <= bundled
    licensed = {
        path.name
        for path in (prefix / "share/looptap/licenses").iterdir()
        if path.is_dir() and any(path.iterdir())
    }
    assert {"libcurl", "libzip", "elfutils", "openssl", "fmt", "yaml-cpp-static"} <= licensed
    built_in = [
        sorted(path.name for path in (each / "lib/looptap/plugins").iterdir())
        for each in (prefix, BUILD)
    ]
    assert built_in[0] == built_in[1]


def test_auditwheel_finds_that_the_wheel_runs_on_glibc_2_28(box):
    verdict = " ".join(
        box.run(sys.executable, "-m", "auditwheel", "show", packages()[0]).stdout.split()
    )
    assert (
        int(
            re.search(r'consistent with the following platform tag: "manylinux_2_(\d+)_', verdict)[
                1
            ]
        )
        <= 28
    )


def test_the_archive_serves_an_unmodified_program_and_a_new_plugin(box):
    looptap = unpacked_archive(box) / "bin/looptap"
    check_first_use(box, looptap, ROOT / ".dev/env", "2.14.1")
    # The package has parts of libstdc++ inside, but must share the program's handler.
    box.run(
        looptap,
        "run",
        "--set",
        "run_name=ends",
        "--",
        BUILD / "bin/loops",
        "mishap_uncaught",
        40,
        status=-signal.SIGABRT,
    )
    assert "uncaught c10::Error" in box.findings("runs/ends")[0]["text"]
    recipe = box.run(looptap, "new-plugin", "mine").stdout
    box.run("sh", "-c", next(line for line in recipe.splitlines() if "-shared" in line))
    config = box.write(
        "mine.yaml", json.dumps(profiler(handlers=["mine"]) | {"plugin_paths": "mine/build"})
    )
    assert "mine: wrote" in box.run(looptap, "run", config, "--", "./trainer").stderr


def test_the_wheel_gives_the_command_and_the_python_module(box):
    install_the_wheel(box)
    imported = box.run(
        "venv/bin/python", "-c", "import looptap_dump as m; print(m.__file__)", PYTHONPATH=""
    )
    assert imported.stdout.startswith(str(box / "venv"))
    assert (
        "Nothing stands in the way"
        in box.run("venv/bin/looptap", "doctor", ROOT / ".dev/env").stdout
    )

    torch.jit.script(torch.nn.Linear(2, 2)).save(box / "model.pt")
    assert (
        "--libtorch"
        in box.run("venv/bin/looptap", "inspect", "model.pt", "--input", "1x2", status=2).stderr
    )


def test_the_wheel_runs_generated_python_plugins_for_a_program_and_a_script(box, binding_cache):
    install_the_wheel(box)
    box.env |= {"PYTHONPATH": "", "PATH": "/usr/bin:/bin", "LOOPTAP_CACHE_DIR": str(binding_cache)}
    looptap = "venv/bin/python", "-m", "looptap"
    for name, kind in (("spans", "trace_handler"), ("stuck", "check")):
        box.run(*looptap, "new-plugin", name, "--kind", kind, "--language", "python")
        box.run("venv/bin/python", f"{name}/test_{name}.py")
    config = profiler(handlers=["spans"]) | {"plugin_paths": ["spans", "stuck"]}
    box.write(
        "c.yaml",
        json.dumps(config | {"checks": {"rules": {"stuck": {"fall": 1}}, "plugins": "stuck"}}),
    )
    programs = {"cpp": compile_unmodified(box, sys.prefix), "script": box.write("train.py", SCRIPT)}
    for name, program in programs.items():
        result = box.run(
            "venv/bin/looptap", "run", "c.yaml", "--set", f"run_name={name}", "--", program
        )
        assert re.search(r"- warning: the loss went only from .* \[stuck\]", result.stderr)
        [table] = (box / name / "spans").iterdir()
        assert ",event/backward," in table.read_text()


@pytest.mark.slow
def test_the_wheels_cmake_package_builds_the_part_for_libtorch(box):
    install_the_wheel(box)
    profile_own_loop(box, FIND_PACKAGE, f"-Dlooptap_ROOT={box / 'venv'}")
    assert "A step takes" in box.run("venv/bin/looptap", "report", "r").stdout
