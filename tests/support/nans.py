"""The loops of tests/loops/nans.cpp and infinities.cpp, and what `nan` should say of them."""

from harness import json_lines
from loop_shapes import Observed

# The phase, the operator and the node's or the module's name.
FAULTS = {
    "nan_behind_detach": ("forward", "aten::log", "made 64 NaN"),
    "nan_behind_where": ("backward", "aten::sqrt", "Masking a result does not mask its gradient"),
    "nan_by_log_of_zero": ("forward", "aten::log", "-inf. Its input ranged from 0 to "),
    "nan_by_mean_of_nothing": ("forward", "aten::mean", "made 16 NaN"),
    "nan_by_overflow": ("forward", "aten::exp", "+inf"),
    "nan_in_backward": ("backward", "aten::sqrt", "SqrtBackward0, of aten::sqrt at "),
    "nan_in_bfloat16": ("forward", "aten::rsqrt", "made 64 NaN"),
    "nan_in_data": ("data", "aten::addmm", "that came with the data"),
    "nan_in_factor": ("forward", "aten::mul", "made 64 NaN"),
    "nan_in_function": ("forward", "Reciprocal::forward", "+inf"),
    "nan_in_function_backward": ("backward", "Reciprocal::forward", "Reciprocal::backward, of"),
    "nan_in_functional_gradient": ("backward", "aten::sqrt", "made 8 +inf"),
    "nan_in_gradient_of_divisor": ("backward", "aten::div", "DivBackward0, of aten::div at "),
    "nan_in_gradient_that_is_skipped": ("backward", "aten::sqrt", "the parameter hidden.bias"),
    "nan_in_half_cast": ("forward", "aten::to", "+inf"),
    "nan_in_masked_row": ("forward", "aten::softmax", "64 -inf from aten::masked_fill at nans.cpp"),
    "nan_in_own_module": ("forward", "aten::acos", ", in gates.1 (Gate), made "),
    "nan_in_place": ("forward", "aten::div_", "made 64 NaN"),
    "nan_in_running_variance": ("buffer", "aten::batch_norm", "in norm (BatchNorm1d), wrote 16 "),
    "nan_in_slice": ("forward", "aten::pow_", "made 16 NaN"),
    "nan_in_update": ("update", "aten::add_", "16,384 NaN"),
    "nan_on_a_worker": ("forward", "aten::mul", "made 1 +inf"),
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


def check_fault(box, program, name, *settings, step=5, **options):
    box.env["FAULT_STEP"] = str(step)
    phase, operator, words = (FAULTS | FAULTS_WITHOUT_GRADIENTS)[name]
    run = Observed(box, program, name, step + 7, *settings, **options)
    line = run.errors.split("planted: ")[1].split()[0]
    [fault] = faults_of(box)
    assert [fault[key] for key in ("step", "phase", "operator", "line")] == [
        step,
        phase,
        operator,
        line,
    ]
    assert f"{operator} at {line}" in fault["message"]
    assert words in fault["message"]
    assert run.errors.count("looptap: error: nan: " + fault["message"]) == 1
    assert run.report["findings"][0]["text"] == fault["message"]
    return run
