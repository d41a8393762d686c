"""Users' own CMake projects, which need nothing of the checkout that looptap came from."""

import re
import shutil

import pytest
from consumer import (
    FIND_PACKAGE,
    make_project,
    profile_own_loop,
)
from harness import BUILD, ROOT, Trace
from unmodified import check_unmodified


def test_an_installation_works_from_a_path_with_a_space(box):
    prefix = box / "my tools"
    box.run("cmake", "--install", BUILD, "--prefix", prefix)
    profile_own_loop(box, FIND_PACKAGE, f"-Dlooptap_ROOT={prefix}")
    assert str(prefix) in box.run(prefix / "bin/looptap", "plugins", "torch_prof").stdout


@pytest.mark.slow
def test_every_built_in_builds_against_the_installed_tree_alone(box):
    box.run("cmake", "--install", BUILD, "--prefix", box / "prefix")
    shutil.copytree(ROOT / "plugins", box / "source")
    flags = [f"-Dlooptap_ROOT={box / 'prefix'}", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON"]
    box.run("cmake", "-S", "source", "-B", "out", "-G", "Ninja", "-DCMAKE_CXX_FLAGS=-O0", *flags)
    box.run("cmake", "--build", "out", "--parallel", 2)
    commands = (box / "out/compile_commands.json").read_text()
    assert not re.search(re.escape(str(ROOT)) + r"/(?!\.dev/env)", commands)

    installed = {path.name: path for path in (box / "prefix/lib/looptap").glob("*/*.so")}
    rebuilt = {path.name: path for path in (box / "out").rglob("*.so")}
    assert sorted(rebuilt) == sorted(installed)
    for name, path in rebuilt.items():
        shutil.copy(path, installed[name])
    check_unmodified(box, box / "prefix/bin/looptap", BUILD / "bin/unmodified", "cnn")


OWN_LIBRARIES = """
#include <fmt/format.h>

#include <looptap/looptap.hpp>

// Stands for another version of yaml-cpp: looptap's calls must not end up here.
namespace YAML {
struct Parser {
  explicit Parser(std::istream&);
};
Parser::Parser(std::istream&) { std::abort(); }
}

int main() {
  looptap::Run run("profile.yaml");
  const auto step = run.step();
  const auto span = run.span(fmt::format("span {}", 1));
}
"""


def test_an_installed_core_serves_a_host_with_its_own_yaml_cpp_and_fmt_and_no_libtorch(box):
    box.run("cmake", "--install", BUILD, "--prefix", box / "prefix")
    lines = f"""{FIND_PACKAGE}
find_package(fmt REQUIRED)
link_libraries(fmt::fmt -rdynamic)"""
    flags = [f"-Dlooptap_ROOT={box / 'prefix'}", "-DCMAKE_DISABLE_FIND_PACKAGE_Torch=ON"]
    program = make_project(box, lines, OWN_LIBRARIES, "looptap::core", *flags)
    box.write("profile.yaml", "run_name: r\nprofiler: {prof_schedule: always}")
    box.run(program)
    assert Trace(box / "r/traces/node0.json").find("span 1")
    assert "torch" not in box.run("readelf", "-d", program).stdout.split("RPATH")[0]
    assert (
        "and not other.yaml"
        in box.run(program, LOOPTAP_CONFIG="other.yaml", LOOPTAP_SET="run_name=s").stderr
    )


def test_find_package_says_when_libtorch_is_too_old(box):
    box.write("torch/TorchConfig.cmake", "set(Torch_VERSION 1.0.0)")
    box.write(
        "p/CMakeLists.txt",
        """cmake_minimum_required(VERSION 3.24)
project(p NONE)
find_package(looptap REQUIRED COMPONENTS torch)""",
    )
    flags = [f"-Dlooptap_ROOT={BUILD}", f"-DTorch_DIR={box / 'torch'}"]
    error = box.run("cmake", "-S", "p", "-B", "b", *flags, status=1).stderr
    assert "this project uses 1.0.0" in " ".join(error.split())


def test_a_build_from_source_lists_all_that_is_missing_or_too_old(box):
    for package, version in (("fmt", "8.1.1"), ("Torch", "2.6.0")):
        box.write(f"old/{package}Config.cmake", "")
        fits = "TRUE" if package == "Torch" else "FALSE"
        text = f"set(PACKAGE_VERSION {version})\nset(PACKAGE_VERSION_COMPATIBLE {fits})"
        box.write(f"old/{package}ConfigVersion.cmake", text)
    only_there = [
        "-DCMAKE_FIND_ROOT_PATH_MODE_PACKAGE=ONLY",
        f"-DCMAKE_FIND_ROOT_PATH={box / 'old'}",
    ]
    error = box.run(
        "cmake", "-S", ROOT, "-B", "out", "-DCMAKE_PREFIX_PATH=/", *only_there, status=1
    ).stderr
    for line in (
        "fmt 9 (libfmt-dev), but found 8.1.1",
        "LibTorch 2.7, but found 2.6.0",
        "libyaml-cpp-dev",
    ):
        assert line in error
