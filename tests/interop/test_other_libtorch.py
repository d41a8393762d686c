"""Other LibTorch builds and other ways to install, which take too long for CI."""

import re
import shutil
import sys

import pytest
from consumer import SYSTEM_COMPILER, fetch_content, git_repository, make_project, profile_own_loop
from harness import BUILD, ROOT
from loop_shapes import STEPS, Observed, check_steps_and_losses
from portable import check_first_use, compile_against, unpacked_archive
from scripts import SCRIPTS, line_of, observed
from unmodified import check_unmodified

pytestmark = pytest.mark.slow

WHEEL = "2.16.0"


def check_against(box, prefix, version, more_targets=""):
    unmodified = f"""
add_executable(unmodified {ROOT / "examples/unmodified/main.cpp"})
find_package(Torch REQUIRED)
target_link_libraries(unmodified PRIVATE torch)
file(GLOB loops {ROOT}/tests/loops/*.cpp)
add_executable(loops ${{loops}} {ROOT}/tests/loops/marks/marks.cpp)
set_target_properties(loops PROPERTIES UNITY_BUILD ON CXX_STANDARD 20)
target_include_directories(loops PRIVATE {ROOT}/tests)
target_link_libraries(loops PRIVATE torch)
{more_targets}"""
    profile_own_loop(
        box, fetch_content(box) + unmodified, f"-DCMAKE_PREFIX_PATH={prefix}", *SYSTEM_COMPILER
    )
    build = box / "project/build"
    box.run("cmake", "--build", build, "--parallel", 2)
    looptap = build / "_deps/looptap-build/bin/looptap"
    for kind in ("cnn", "gan"):
        check_unmodified(box, looptap, build / "unmodified", kind)
    for name, steps in STEPS.items():
        run = check_steps_and_losses(box, build / "loops", name, looptap=looptap)
        assert run.output == box.run(build / "loops", name, steps).stdout
    for name, kind, words in [
        ("nan_in_backward", "nan", "SqrtBackward0, of aten::sqrt"),
        ("nan_in_update", "nan", "aten::add_"),
        ("leak_of_outputs", "memory_growth", "of activations from"),
    ]:
        assert (
            words
            in Observed(box, build / "loops", name, 400, looptap=looptap).findings[kind]["text"]
        )

    box.write("q.yaml", f"plugin_paths: {BUILD / 'examples/plugins'}\ncallbacks: [clip_gradients]")
    refusal = box.run(box / "project/build/mine", LOOPTAP_CONFIG="q.yaml", status=1).stderr
    assert re.search(
        rf"against LibTorch 2\.14\.1, and this program uses LibTorch {version}", refusal
    )


def test_the_oldest_supported_release(box):
    check_against(box, sys.prefix, "2.7.0")


def official_wheel(box):
    folder = ROOT / f".dev/torch-{WHEEL}"
    if not folder.exists():
        box.run(sys.executable, "-m", "pip", "install", "--target", folder, f"torch=={WHEEL}")
    return folder


def test_one_archive_serves_the_oldest_and_the_newest(box):
    prefix = unpacked_archive(box)
    for libtorch, version in ((sys.prefix, "2.7.0"), (official_wheel(box) / "torch", WHEEL)):
        check_first_use(box, prefix / "bin/looptap", libtorch, version)


@pytest.mark.parametrize("version", ["2.7.0", WHEEL])
def test_faults_in_light_steps(box, version):
    libtorch = official_wheel(box) / "torch" if version == WHEEL else sys.prefix
    sources = [*(ROOT / "tests/loops").glob("*.cpp"), ROOT / "tests/loops/marks/marks.cpp"]
    unit = box.write("unit.cpp", "".join(f'#include "{each}"\n' for each in sources))
    (box / "bin").mkdir()
    # The development build needs a newer one than the system has.
    (box / "bin/libstdc++.so.6").symlink_to(ROOT / ".dev/env/lib/libstdc++.so.6")
    flags = ["-g1", f"-I{ROOT / 'tests'}", f"-Wl,-rpath,{box / 'bin'}"]
    compile_against(box, libtorch, "bin/loops", unit, *flags)
    tests = [ROOT / "tests/e2e" / each for each in ("test_light_steps.py", "test_memory.py")]
    box.run("looptap", "run", "--", "bin/loops", "plain", 1, LOOPTAP_CACHE_DIR=box / "bin/cache")
    unmodified = "not (script or loops_with or accelerator or kinetos)"
    options = ["-q", "-n", 2, "-k", unmodified, "-m", "not endurance"]
    box.run(ROOT / ".dev/env/bin/pytest", *options, *tests, timeout=1800, LOOPS_FROM=box / "bin")


def test_pip_installs_from_a_git_url(box):
    box.run(sys.executable, "-m", "venv", "venv")
    box.run("venv/bin/pip", "install", f"git+file://{git_repository(box)}", timeout=1800)
    check_first_use(box, box / "venv/bin/looptap", sys.prefix, "2.7.0")


@pytest.mark.skipif(not shutil.which("nvcc"), reason="the wheel's CMake files need a CUDA toolkit")
def test_the_official_wheel(box):
    folder = official_wheel(box)
    # Or the linker takes the toolkit's NCCL, which may be older than the wheel's.
    box.env["LDFLAGS"] = f"-Wl,-rpath-link,{folder / 'nvidia/nccl/lib'}"
    example = ROOT / "examples/data_parallel"
    with_nccl = f"""
add_executable(data_parallel {example}/main.cpp)
target_compile_options(data_parallel PRIVATE -idirafter {example}/stand_ins)
target_include_directories(data_parallel SYSTEM BEFORE PRIVATE {folder}/nvidia/nccl/include)
target_link_libraries(data_parallel PRIVATE looptap::torch)"""
    check_against(box, folder / "torch", WHEEL, with_nccl)
    assert "ProcessGroupNCCL" in box.run("nm", "-u", box / "project/build/data_parallel").stdout


def test_fetch_content_builds_the_core_alone_with_the_systems_compiler(box):
    flags = ["-DLOOPTAP_WITH_TORCH=OFF", "-DCMAKE_DISABLE_FIND_PACKAGE_Torch=ON"]
    source = (ROOT / "tests/support/scripted_loop.cpp").read_text()
    program = make_project(
        box, fetch_content(box), source, "looptap::core", *flags, *SYSTEM_COMPILER
    )
    box.train("profiler: {}", program=[program])
    assert box.merged().steps() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("version", ["3.10", "3.12", "3.14"])
def test_each_pythons_stacks_are_read(box, version):
    packages = [f"python={version}", "pytorch-cpu", "numpy"]
    box.run("micromamba", "create", "--yes", "-c", "conda-forge", "-p", box / "env", *packages)
    box.env["LOOPTAP_CACHE_DIR"] = str(box / "cache")
    command = observed([box / "env/bin/python", SCRIPTS / "mishaps.py", "nan"])
    assert f"aten::log at {line_of('nan')}, in 1 (Größe)" in box.run(*command).stderr
