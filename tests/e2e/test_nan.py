"""The nan hook names the operator and line of each planted fault, and is silent in sound loops."""

import json
import shutil
import sys

import pytest
from harness import BUILD, ROOT, json_lines
from loop_shapes import Observed

NAN = "debugging.forward_hooks.nan."
OPERATORS = NAN + "operators=true"
RAISE = NAN + "raise_exception=true"

# The phase, the operator and the node's or the module's name.
FAULTS = {
    "nan_behind_detach": ("forward", "aten::log", "made 64 NaN"),
    "nan_behind_where": ("backward", "aten::sqrt", "Masking a result does not mask its gradient"),
    "nan_by_log_of_zero": ("forward", "aten::log", "-inf. Its input ranged from 0 to "),
    "nan_by_overflow": ("forward", "aten::exp", "+inf"),
    "nan_in_backward": ("backward", "aten::sqrt", "SqrtBackward0, of aten::sqrt at "),
    "nan_in_bfloat16": ("forward", "aten::rsqrt", "made 64 NaN"),
    "nan_in_data": ("data", "aten::addmm", "that came with the data"),
    "nan_in_function": ("forward", "Reciprocal::forward", "+inf"),
    "nan_in_function_backward": ("backward", "Reciprocal::forward", "Reciprocal::backward, of"),
    "nan_in_functional_gradient": ("backward", "aten::sqrt", "made 8 +inf"),
    "nan_in_gradient_that_is_skipped": ("backward", "aten::sqrt", "the parameter hidden.bias"),
    "nan_in_half_cast": ("forward", "aten::to", "+inf"),
    "nan_in_masked_row": ("forward", "aten::softmax", "64 -inf from aten::masked_fill at nans.cpp"),
    "nan_in_own_module": ("forward", "aten::acos", ", in gates.1 (Gate), made "),
    "nan_in_place": ("forward", "aten::div_", "made 64 NaN"),
    "nan_in_running_variance": ("buffer", "aten::batch_norm", "in norm (BatchNorm1d), wrote 16 "),
    "nan_in_slice": ("forward", "aten::pow_", "made 16 NaN"),
    "nan_in_update": ("update", "aten::add_", "16,384 NaN"),
    "nan_that_is_skipped": ("forward", "aten::log", "It reached no backward pass"),
    "nan_written_to_buffer": ("buffer", "aten::fill_", "the buffer norm.running_mean"),
}
FAULTS_WITHOUT_GRADIENTS = {
    "nan_in_data_code": ("data", "aten::log", "made 16 NaN. Its input ranged from -0."),
    "nan_in_own_update": ("update", "aten::sqrt", "It reached the parameter hidden.weight"),
}
SOUND = [
    "sound_empty_rows",
    "sound_filled_mask",
    "sound_filled_row_by_row",
    "sound_loss_scaling",
    "sound_mask_in_buffer",
    "sound_masked_actions",
    "sound_metric_of_absent_class",
    "sound_missing_labels",
    "sound_nearest_neighbour",
    "sound_observer",
    "sound_transformer",
    "sound_unused_input_gradient",
]


def faults_of(box):
    return json_lines(box / "r/nan.jsonl") if (box / "r/nan.jsonl").exists() else []


def check_fault(box, program, name, *settings):
    phase, operator, words = (FAULTS | FAULTS_WITHOUT_GRADIENTS)[name]
    run = Observed(box, program, name, 12, *settings)
    line = run.errors.split("planted: ")[1].split()[0]
    [fault] = faults_of(box)
    assert [fault[key] for key in ("step", "phase", "operator", "line")] == [
        5,
        phase,
        operator,
        line,
    ]
    assert f"{operator} at {line}" in fault["message"]
    assert words in fault["message"]
    assert run.errors.count("looptap: error: nan: " + fault["message"]) == 1
    assert run.report["findings"][0]["text"] == fault["message"]
    return run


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

    def measure(*prefix):
        script = ROOT / "tests/support/peak_memory.py"
        *printed, peak = box.run(sys.executable, script, *prefix, *command).stdout.splitlines()
        return printed, int(peak)

    (calls, bare), (guarded_calls, guarded) = measure(), measure("looptap", "run", "nan.yaml", "--")
    assert guarded_calls == calls == ["0 loss 1", "1 loss 2"]
    assert guarded < 1.1 * bare
