"""A resume is exact, or it does not happen."""

import signal

import pytest
import torch
from harness import PEAK_MEMORY

KILLED = -signal.SIGKILL
STAGES = ["scenarios", "stages"]
UNMODIFIED = ["loops", "plain", 30]
PERTURBED = {"MALLOC_PERTURB_": 165}  # so that a read of freed memory shows


def config(way="", **options):
    return {"callbacks": [{"checkpoint": {"every": 5} | options}], "variables": {"way": way}}


def attempt(box, number, settings, *more, **options):
    options = {"program": STAGES, "SLURM_JOB_ID": 1, "SLURM_RESTART_COUNT": number} | options
    return box.train(settings, *more, **options, **PERTURBED)


def unbroken(box, way):
    return box.train({"variables": {"way": way}}, "run_name=whole", program=STAGES).stdout


def load(path):
    return torch.load(path, weights_only=True)


@pytest.mark.parametrize("kills", [(7, 12), (10, 17)])
@pytest.mark.parametrize(
    "way", ["unwatched", "on_a_thread", "two_stages", "skipped_stage", "moved"]
)
def test_optimizers_and_schedulers_need_no_watching_and_may_move_or_end(box, way, kills):
    for number, step in enumerate(kills):
        attempt(box, number, config(way), f"variables.kill_in={step}", status=KILLED)
    resumed = attempt(box, 2, config(way))
    assert f"checkpoint_{kills[-1] // 5 * 5}.pt" in resumed.stderr
    assert "warning" not in resumed.stderr
    assert resumed.stdout == unbroken(box, way)


@pytest.mark.parametrize(
    ("way", "reason"),
    [
        ("counts_from_0", "run.position()"),
        ("saves_by_itself", "run.position()"),
        ("unwatched_model", "looptap::watch(run, *model)"),
    ],
)
def test_a_loop_that_cannot_resume_starts_over_or_is_refused(box, way, reason):
    first = attempt(box, 0, config(way), "variables.kill_in=17", status=KILLED)
    assert reason in first.stderr.split("will not resume")[1]
    earlier = (box / "r/checkpoint_15.pt").read_bytes()
    refused = attempt(box, 0, config(way), "if_exists=resume", status=1)
    assert reason in refused.stderr
    assert f"warm_start: {box / 'r/checkpoint_15.pt'}" in refused.stderr

    again = attempt(box, 1, config(way))
    assert "starts over" in again.stderr
    assert again.stdout == unbroken(box, way)
    assert (box / "r/attempt1/checkpoint_15.pt").read_bytes() == earlier


def test_an_unmodified_program_starts_over_and_keeps_its_checkpoints(box):
    for number in range(3):
        result = attempt(box, number, config(), program=UNMODIFIED)
        assert result.stdout == box.run(*UNMODIFIED).stdout
    for folder in ("r", "r/attempt1", "r/attempt2"):
        names = sorted(path.name for path in (box / folder).glob("*.pt"))
        assert names == ["checkpoint_25.pt", "checkpoint_30.pt"]


def test_an_unmodified_program_is_refused_a_resume_and_takes_a_warm_start(box):
    box.train(config(), program=UNMODIFIED)
    refused = box.train(config(), "if_exists=resume", program=UNMODIFIED, status=2)
    assert refused.stdout == ""
    file = refused.stderr.split("warm_start: ")[1].split("'")[0]

    def first_loss(name, **options):
        result = box.train(config(**options), f"run_name={name}", program=UNMODIFIED)
        return float(result.stdout.split()[2])

    torch.save(load(file)["model"], box / "weights.pt")
    assert first_loss("a", warm_start=file) == first_loss("b", warm_start="weights.pt")
    assert first_loss("c", warm_start=file) < first_loss("d")
    missing = box.train(config(warm_start="no.pt"), "run_name=e", program=UNMODIFIED, status=2)
    assert "there is no file no.pt" in missing.stderr


def test_by_default_one_damaged_checkpoint_loses_nothing(box):
    attempt(box, 0, config("unwatched"), "variables.kill_in=17", status=KILLED)
    (box / "r/checkpoint_15.pt").write_bytes(b"")
    resumed = attempt(box, 1, config("unwatched"))
    assert "checkpoint_10.pt" in resumed.stderr
    assert resumed.stdout == unbroken(box, "unwatched")


@pytest.mark.unsanitized
def test_a_resume_takes_no_more_memory_than_training(box):
    def peak(steps, **settings):
        program = ["python", PEAK_MEMORY, "scenarios", "large_state"]
        box.write("c.yaml", str({"run_name": "r", "variables": {"steps": steps}} | settings))
        result = box.run(*program, LOOPTAP_CONFIG="c.yaml", MALLOC_MMAP_THRESHOLD_=1 << 20)
        return int(result.stdout.split()[-1]), result.stderr

    alone, _ = peak(3)
    saving = {"if_exists": "resume", "callbacks": [{"checkpoint": {"every": 2}}]}
    first, _ = peak(3, **saving)
    resumed, said = peak(5, **saving)
    assert "resumed from" in said
    assert max(first, resumed) < alone + (24 << 20)  # the state has 192 MiB
