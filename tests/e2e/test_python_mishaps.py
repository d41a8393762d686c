"""A script that goes wrong is told its own lines, and ends as it would have."""

import json
import signal

import pytest
from harness import Trace, wait_for
from mishaps import running
from scripts import line_of, observed, python

pytestmark = pytest.mark.unsanitized


def run(box, way, *settings, steps=12, **options):
    return box.run(*observed(python("mishaps.py", way, steps), *settings), **options)


@pytest.mark.parametrize(
    ("way", "words"),
    [
        ("nan", "forward: aten::log"),
        ("nan_gradient", "backward: SqrtBackward0, of aten::sqrt"),
        ("nan_in_function", "backward: Cube.backward, of Cube.forward"),
    ],
)
def test_a_nan_has_its_operator_line_and_module(box, way, words):
    assert f"step 7, {words} at {line_of(way)}, in 1 (Größe)" in run(box, way).stderr


def test_a_guards_error_is_a_python_exception(box):
    errors = run(box, "nan", "debugging.forward_hooks.nan.raise_exception=true", status=1).stderr
    assert f"looptap.Error: nan: step 7, forward: aten::log at {line_of('nan')}" in errors
    assert "Traceback" in errors


@pytest.mark.parametrize(
    ("way", "status", "function", "words"),
    [
        ("error_in_forward", 1, "Größe.forward", "uncaught RuntimeError: mat1 and mat2"),
        ("error_in_backward", 1, "Cube.backward", "uncaught ArithmeticError: no slope here"),
        ("error_in_update", 1, "Fragile.step", "(optimizer)"),
        ("segfault", -signal.SIGSEGV, "go_wrong", "SIGSEGV, a null pointer"),
        ("interrupt", -signal.SIGINT, "go_wrong", "Ctrl-C"),
    ],
)
def test_an_ending_has_its_step_and_line(box, way, status, function, words):
    run(box, way, status=status)
    first = box.findings()[0]
    assert (first["step"], first["function"], first["line"]) == (7, function, line_of(way))
    assert words in first["text"]


@pytest.mark.parametrize(("way", "status", "steps"), [("exit", 3, 7), ("caught_in_update", 0, 12)])
def test_an_exit_or_an_exception_that_is_caught_is_no_crash(box, way, status, steps):
    run(box, way, status=status)
    report = json.loads(box.run("looptap", "report", "r", "--json").stdout)
    assert report["steps"] == steps
    assert "crash" not in {finding["kind"] for finding in report["findings"]}


def test_a_hang_shows_each_threads_python_stack(box):
    command = observed(python("mishaps.py", "deadlock"), "callbacks.black_box.hang_seconds=1")
    with running(box, command):
        wait_for(lambda: (box / "r/hang.json").exists())
        wait_for(lambda: box.findings()[0].get("line") == line_of("deadlock"))
        wait_for(lambda: f"in `spin` ({line_of('spin')})" in box.ctl("stacks").stdout)


def test_a_leak_and_slow_code_have_their_lines(box):
    run(box, "leak", steps=300)
    assert any(f"from {line_of('leak')}" in finding["text"] for finding in box.findings())
    run(box, "slow_python", "if_exists=overwrite", steps=100)
    (slow,) = [finding for finding in box.findings() if finding.get("function") == "tokenize"]
    assert line_of("slow_python") in slow["text"]


def test_the_sampler_takes_back_a_signal_that_the_script_has_reset(box):
    assert "SIGURG" not in run(box, "resets_signal", timeout=300).stderr


def test_weights_in_memory_that_no_allocator_gave_are_counted(box):
    run(box, "mapped_weights")
    cpu = json.loads((box / "r/memory.json").read_text())["devices"]["cpu"]
    assert cpu["kinds"]["parameters"] == 4 * ((1 << 20) + 9 * 64 + 65)


def test_ctl_captures_operators_of_a_running_script(box):
    with running(box, observed(python("mishaps.py", "until_stopped", 10**9))) as job:
        box.status()
        path = box.ctl("capture", "--steps", 3, "--operators").stdout.split()[-1]
        box.write("stop", "")
        assert job.communicate(timeout=120)[0] == "done\n"
    assert len(Trace(box / path).find("aten::tanh")) == 3


def test_a_stopper_that_ends_the_script_keeps_what_it_has_printed(box):
    config = {"monitor": "loss", "dataloader_label": "train", "threshold": 10, "exit": True}
    config = {"callbacks": [{"threshold_stopper": config | {"stop_on_batch": True}}]}
    result = box.train(config, program=python("loops.py", "plain", 100))
    assert [line.split()[0] for line in result.stdout.splitlines()] == ["0"]
