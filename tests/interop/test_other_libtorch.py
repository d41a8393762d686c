"""A user's project builds looptap with their own LibTorch and their own compiler."""

import re
import shutil
import sys

import pytest
from consumer import fetch_content, profile_own_loop
from harness import BUILD, ROOT

WHEEL = "2.16.0"


def check_against(box, prefix, version):
    flags = [f"-DCMAKE_PREFIX_PATH={prefix}", "-DCMAKE_CXX_COMPILER=/usr/bin/g++"]
    profile_own_loop(box, fetch_content(box), *flags, "-DCMAKE_C_COMPILER=/usr/bin/gcc")

    box.write("q.yaml", f"plugin_paths: {BUILD / 'examples/plugins'}\ncallbacks: [clip_gradients]")
    refusal = box.run(box / "project/build/mine", LOOPTAP_CONFIG="q.yaml", status=1).stderr
    assert re.search(
        rf"against LibTorch 2\.14\.1, and this program uses LibTorch {version}", refusal
    )


def test_the_oldest_supported_release(box):
    check_against(box, sys.prefix, "2.7.0")


@pytest.mark.skipif(not shutil.which("nvcc"), reason="the wheel's CMake files need a CUDA toolkit")
def test_the_official_wheel(box):
    folder = ROOT / f".dev/torch-{WHEEL}"
    if not folder.exists():
        box.run(sys.executable, "-m", "pip", "install", "--target", folder, f"torch=={WHEEL}")
    # Or the linker takes the toolkit's NCCL, which may be older than the wheel's.
    box.env["LDFLAGS"] = f"-Wl,-rpath-link,{folder / 'nvidia/nccl/lib'}"
    check_against(box, folder / "torch", WHEEL)


def test_built_with_clang(box):
    compiler = f"-DCMAKE_CXX_COMPILER={ROOT / '.dev/env/bin/clang'};--driver-mode=g++"
    profile_own_loop(box, fetch_content(box), compiler)
