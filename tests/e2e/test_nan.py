"""The nan hook names the operator and line of each planted fault, and is silent in sound loops."""

import json
import shutil
import sys

import pytest
from harness import BUILD, ROOT
from loop_shapes import Observed
from nans import FAULTS, FAULTS_WITHOUT_GRADIENTS, SOUND, check_fault, faults_of

NAN = "debugging.forward_hooks.nan."
OPERATORS = NAN + "operators=true"
RAISE = NAN + "raise_exception=true"


def with_settings(box, name, *settings, status=0, program="loops"):
    flags = [w for each in ("output_dir=.", "run_name=r", *settings) for w in ("--set", each)]
    return box.run("looptap", "run", *flags, "--", program, name, 12, status=status)


def test_every_loop_is_tested(box):
    names = {
        name for name in box.run("loops").stdout.split() if name.startswith(("nan_", "sound_"))
    }
    assert names == {*FAULTS, *FAULTS_WITHOUT_GRADIENTS, *SOUND}


@pytest.mark.parametrize("name", FAULTS)
def test_the_built_in_config_names_the_operator_and_line(box, name):
    assert check_fault(box, "loops", name).output == box.run("loops", name, 12).stdout


@pytest.mark.parametrize("name", ["nan_in_own_module", "nan_in_backward", "nan_in_update"])
@pytest.mark.parametrize("program", ["loops_with_run", "loops_with_steps"])
def test_a_linked_program_gets_the_same(box, program, name):
    check_fault(box, program, name)


@pytest.mark.parametrize("name", [*FAULTS_WITHOUT_GRADIENTS, "nan_in_slice", "nan_in_backward"])
def test_operators_without_gradients_are_traced_on_request(box, name):
    assert check_fault(box, "loops", name, OPERATORS).output == box.run("loops", name, 12).stdout


@pytest.mark.parametrize("program", ["loops", "loops_with_steps"])
def test_a_schedule_covers_the_data_code_before_its_step(box, program):
    at = NAN + "schedule={steps: {at: [%d]}}"
    check_fault(box, program, "nan_in_data_code", OPERATORS, at % 5)
    Observed(box, program, "nan_in_data_code", 12, OPERATORS, at % 3)
    assert faults_of(box) == []


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_loop_is_left_alone(box, name):
    alone = box.run("loops", name, 40).stdout
    assert "nan" not in alone
    for settings in ([], [OPERATORS, RAISE]):
        run = Observed(box, "loops", name, 40, *settings)
        assert "nan:" not in run.errors
        assert "nan" not in run.findings
        assert run.output == alone


def test_a_result_that_has_left_the_graph_is_not_taken_for_data(box):
    errors = with_settings(box, "rescaled_nan_behind_detach").stderr
    line = errors.split("planted: ")[1].split()[0]
    assert f"was given 64 NaN. Earlier in the step, aten::log at {line} had made 64 NaN." in errors


def test_an_overflow_that_the_loop_uses_is_stopped_before_the_update(box):
    assert " -1\n" in box.run("loops", "sound_loss_scaling", 12).stdout  # it does overflow
    result = with_settings(box, "loss_scaling_without_skipping", RAISE, status=1)
    assert "the program caught: nan: step 0, backward: " in result.stderr
    assert "The loop did not skip the update." in result.stderr


@pytest.mark.parametrize(
    ("name", "settings"),
    [("nan_in_gradient_that_is_skipped", []), ("sound_loss_scaling", [NAN + "module_filter=*"])],
)
def test_loss_scaling_lets_any_skipped_gradient_pass(box, name, settings):
    settings = [*settings, RAISE, "if_exists=overwrite"]
    assert "caught: nan: " in with_settings(box, name, *settings, status=1).stderr
    assert "nan:" not in with_settings(box, name, *settings, NAN + "loss_scaling=true").stderr


def test_loss_scaling_still_stops_what_reaches_the_weights(box):
    for name in ("nan_in_backward", "nan_in_functional_gradient"):
        settings = [RAISE, NAN + "loss_scaling=true", "if_exists=overwrite"]
        assert "caught: nan: step 5, " in with_settings(box, name, *settings, status=1).stderr


def test_operators_and_a_module_filter_are_refused_together(box):
    result = with_settings(box, "plain", OPERATORS, NAN + "module_filter=*", status=2)
    assert "leave out one of the two" in result.stderr


@pytest.mark.parametrize(
    ("flag", "words"),
    [("--strip-debug", "aten::sqrt in loops::"), ("--strip-all", "of aten::sqrt, made ")],
)
def test_a_binary_with_fewer_symbols_gets_what_can_be_known(box, flag, words):
    box.run("strip", flag, shutil.copy(BUILD / "bin/loops", box / "bare"))
    with_settings(box, "nan_in_backward", program=box / "bare")
    [fault] = faults_of(box)
    assert (fault["operator"], fault["line"]) == ("aten::sqrt", "")
    assert words in fault["message"]


def test_the_guard_adds_little_memory_and_runs_each_hook_once(box):
    config = {"output_dir": None, "debugging": {"forward_hooks": ["nan"]}}
    (box / "nan.yaml").write_text(json.dumps(config))
    command = [BUILD / "bin/loops", "deep_and_hooked", 2]
    box.env["MALLOC_MMAP_THRESHOLD_"] = "131072"  # or the peak depends on how the heap fragments

    def measure(*prefix):
        script = ROOT / "tests/support/peak_memory.py"
        *printed, peak = box.run(sys.executable, script, *prefix, *command).stdout.splitlines()
        return printed, int(peak)

    (calls, bare), (guarded_calls, guarded) = measure(), measure("looptap", "run", "nan.yaml", "--")
    assert guarded_calls == calls == ["0 loss 1", "1 loss 2"]
    assert guarded < 1.1 * bare
