"""Steps on any thread, programs with many models, and models that end before the run."""

import json
import resource

import pytest
import torch
from loop_shapes import Observed
from scripts import observed

ONE_AT_A_TIME = [
    "hazard_tried_on_another_thread",
    "hazard_stage_on_another_thread",
    "hazard_thread_for_each_step",
    "hazard_gradients_on_another_thread",
]
SAVING = "callbacks=[checkpoint: {every: 20}]"


@pytest.mark.parametrize("program", ["loops", "loops_with_run"])
@pytest.mark.parametrize("name", ONE_AT_A_TIME)
def test_steps_on_any_thread_are_counted_and_saved(box, program, name):
    run = Observed(box, program, name, 40, SAVING, "profiler.prof_schedule=always")
    assert run.output == box.run("loops", name, 40).stdout
    assert run.report["steps"] == 40
    assert [step for step, _, _ in run.losses] == box.merged().steps() == list(range(40))
    saved = torch.load(box / "r/checkpoint_40.pt", weights_only=True)
    assert saved["optimizer"]["state"][0]["step"] == 40
    assert saved["model"]["0.weight"].sum() == pytest.approx(float.fromhex(run.output))


def test_threads_that_train_at_once_all_count(box):
    run = Observed(box, "loops", "hazard_hogwild", 2000, SAVING)
    assert run.report["steps"] == 2000
    assert (box / "r/checkpoint_2000.pt").exists()


def test_a_nan_in_the_last_update_of_a_local_model_is_found(box):
    nan = Observed(box, "loops", "hazard_last_update", 21).findings["nan"]
    assert (nan["step"], nan["phase"], nan["tensor"]) == (20, "update", "the parameter 0.weight")
    assert "sizes.cpp" in nan["line"]


def test_a_model_that_has_rested_keeps_its_name_and_is_saved(box):
    run = Observed(box, "loops", "hazard_population", 100, "callbacks=[checkpoint: {every: 300}]")
    assert "and 100 models" in run.errors
    assert run.findings["nan"]["tensor"] == "the parameter 0.weight"
    (file,) = (box / "r").glob("*.pt")
    saved = torch.load(file, weights_only=True)
    assert len(saved["models"]) == len(saved["optimizers"]) == 100


@pytest.mark.unsanitized
def test_time_is_linear_in_living_models(box):
    def cpu_seconds(models):
        before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
        box.run(*observed(["loops", "hazard_population", models], "if_exists=overwrite"))
        return resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before

    assert cpu_seconds(2400) < 16 * cpu_seconds(300)  # 64 times, if it grew with the square


@pytest.mark.unsanitized
def test_the_checkup_of_5000_modules_takes_little_memory(box):
    command = ["loops", "hazard_5000_modules", 16]
    added = box.peak_megabytes(*observed(command)) - box.peak_megabytes(*command)
    assert added * 1e6 < 175 << 20
    assert len(json.loads((box / "r/shapes.json").read_text())["modules"]) == 5001
