"""A user's CMake project that brings looptap in."""

import re
import shutil

from harness import ROOT, Trace

FIND_PACKAGE = "find_package(looptap 0.1 REQUIRED)"
SYSTEM_COMPILER = [
    "-DCMAKE_CXX_FLAGS=-B/usr/bin",
    "-DCMAKE_CXX_COMPILER=/usr/bin/g++",
    "-DCMAKE_C_COMPILER=/usr/bin/gcc",
]
UNOPTIMISED = ["-GNinja", "-DCMAKE_BUILD_TYPE=None"]  # for the time that it takes to compile


def copy_checkout(box):
    unwanted = shutil.ignore_patterns(".*", "build", "dist", "runs", "__pycache__")
    return shutil.copytree(ROOT, box / "checkout", ignore=unwanted)


def git_repository(box):
    """This code, in a repository that has no working files."""
    checkout = copy_checkout(box)
    git = ["git", "-C", checkout, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    box.run(*git, "init", "--initial-branch=main")
    box.run(*git, "add", ".")
    box.run(*git, "commit", "--no-gpg-sign", "--message=Import")
    box.run("git", "clone", "--bare", checkout, "looptap.git")
    shutil.rmtree(checkout)
    return box / "looptap.git"


def fetch_content(box):
    return f"""include(FetchContent)
FetchContent_Declare(looptap GIT_REPOSITORY file://{git_repository(box)} GIT_TAG main)
FetchContent_MakeAvailable(looptap)"""


def make_project(box, lines, source, target, *flags):
    box.write("project/main.cpp", source)
    box.write(
        "project/CMakeLists.txt",
        f"""cmake_minimum_required(VERSION 3.24)
project(mine CXX)
{lines}
add_executable(mine main.cpp)
target_link_libraries(mine PRIVATE {target})""",
    )
    box.run("cmake", "-S", "project", "-B", "project/build", *UNOPTIMISED, *flags)
    box.run("cmake", "--build", "project/build", "--target", "mine", "--parallel", 2)
    return box / "project/build/mine"


def check_every_forward_is_interposed(box, program):
    def forwards(path):
        symbols = box.run("nm", "-DC", "--defined-only", path).stdout
        found = re.findall(
            r" (torch::nn::[^ ]*Impl(?:<.*>)?::(?:forward|_check_input_dim).*)", symbols
        )
        return {symbol for symbol in found if "::forward_helper(" not in symbol}  # a private one

    library = re.search(r"libtorch_cpu.so => (.*) \(", box.run("ldd", program).stdout)[1]
    theirs = forwards(library)
    assert len(theirs) > 120
    assert theirs - forwards(program) == set()


def profile_own_loop(box, lines, *flags):
    source = (ROOT / "examples/plain_loop/main.cpp").read_text()
    program = make_project(box, lines, source, "looptap::torch", *flags)
    switches = ["record_shapes", "profile_memory", "with_stack", "with_flops"]
    box.write("p.yaml", "run_name: r\n" + "".join(f"torch_prof_{s}: on\n" for s in switches))
    assert box.run(program, LOOPTAP_CONFIG="p.yaml").stdout == box.run(program).stdout
    trace = Trace(box / "r/traces/node0.json")
    assert trace.steps() == [0, 1, 2, 3, 4]
    assert [op["args"]["flops"] for op in trace.find("aten::addmm")] == [2 * 128 * 64] * 8
    assert trace.find("memory/torch/cpu", "C")
    assert len(trace.find("backward/hidden (Linear)")) == 5
    check_every_forward_is_interposed(box, program)
