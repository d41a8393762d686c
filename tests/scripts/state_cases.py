"""The cases of test_python_state.py that can share one process."""

import gc
import itertools
import json
import random
import subprocess

import looptap
import numpy
import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler

SAVING = "{run_name: r, if_exists: resume, callbacks: [checkpoint: {every: 3}]}"
CHECKUP = "{run_name: r, callbacks: [health], debugging: {forward_hooks: [nan]}}"

torch.optim.SGD([torch.ones(1)])  # this imports much more of torch
gc.freeze()  # so that the many searches for models pass over all that


class KilledError(Exception):
    pass


@pytest.fixture(autouse=True)
def _in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "saving.yaml").write_text(SAVING)
    (tmp_path / "checkup.yaml").write_text(CHECKUP)


class Noisy(torch.utils.data.Dataset):
    def __len__(self):
        return 20

    def __getitem__(self, index):
        return torch.randn(4) + index + random.random() + numpy.random.rand()


def train(kill_at=-1, *, way=""):
    """It has all that makes resuming hard."""
    for seed in (torch.manual_seed, random.seed, numpy.random.seed):
        seed(1)
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.3), nn.Linear(8, 1))
    temperature = torch.ones(1, requires_grad=True)
    optimizer = torch.optim.AdamW([*model.parameters(), temperature], numpy.float64(0.01))
    average = torch.optim.swa_utils.AveragedModel(model)
    generator = torch.Generator().manual_seed(2) if way == "own_generator" else None
    loader = torch.utils.data.DataLoader(Noisy(), 4, shuffle=True, generator=generator)
    if way != "unwatched_average":
        looptap.watch_state("average", average)
    if way == "late":
        looptap.position()
    scheduler = lr_scheduler.LambdaLR(optimizer, lambda step: 0.9**step)
    scaler = torch.amp.GradScaler("cpu", growth_interval=4)
    counts_from_0 = way == "epochs_from_0"
    steps = itertools.count()
    for _ in range(0 if counts_from_0 else looptap.position().epoch, 3):
        with looptap.epoch():
            for batch in loader if way == "plain_loader" else looptap.resumable(loader):
                with looptap.step():
                    if (next(steps) if counts_from_0 else looptap.position().batch) == kill_at:
                        raise KilledError
                    optimizer.zero_grad()
                    scaler.scale((model(batch) * temperature).square().mean()).backward()
                    scaler.step(optimizer)
                    scaler.update()
                    average.update_parameters(model)
                    if way != "trailing":
                        scheduler.step()
                if way == "trailing":
                    scheduler.step()
    state = [*model.state_dict().values(), *average.parameters(), temperature]
    return [each.tolist() for each in state], scaler.get_scale()


def killed(step, way):
    with pytest.raises(KilledError), looptap.Run("saving.yaml"):
        train(step, way=way)


@pytest.mark.parametrize("way", ["", "own_generator", "late", "trailing"])
def test_a_script_resumes_exactly(way):
    with looptap.Run():
        expected = train(way=way)
    for step in (4, 8, 13):
        killed(step, way)
    with looptap.Run("saving.yaml") as run:
        assert train(way=way) == expected
    assert "checkpoint_12.pt" in (run.folder / "log.txt").read_text()
    saved = torch.load(run.folder / "checkpoint_15.pt", weights_only=True)
    assert saved["model"]["0.weight"].tolist() == expected[0][0]


@pytest.mark.parametrize("step", [4, 8])
def test_a_loop_that_counts_epochs_from_0_resumes_only_from_its_first_pass(step):
    with looptap.Run():
        expected = train(way="epochs_from_0")
    killed(step, "epochs_from_0")
    with looptap.Run("saving.yaml") as run:
        assert train(way="epochs_from_0") == expected
    assert f"resumed from {run.folder}/checkpoint_3.pt" in (run.folder / "log.txt").read_text()


@pytest.mark.parametrize(
    ("way", "advice"),
    [("plain_loader", r"looptap.resumable\(loader\)"), ("unwatched_average", "watch_state")],
)
def test_what_checkpoints_lack_is_named_and_refused(way, advice):
    killed(8, way)
    with pytest.raises(looptap.Error, match=advice), looptap.Run("saving.yaml"):
        train(way=way)


def fit(model, steps, optimizer=None, counts_from_0=False):
    optimizer = optimizer or torch.optim.Adam(model.parameters())
    for _ in range(0 if counts_from_0 else looptap.position().batch, steps):
        with looptap.step():
            optimizer.zero_grad()
            weight = next(model.parameters())
            model(torch.randn(2, weight.shape[1], dtype=weight.dtype)).square().mean().backward()
            optimizer.step()


def test_a_script_that_counts_from_0_is_refused_however_often_it_has_saved():
    with looptap.Run("saving.yaml"):
        fit(nn.Linear(2, 1), 9, counts_from_0=True)
    with pytest.raises(looptap.Error, match="does not count its steps"), looptap.Run("saving.yaml"):
        fit(nn.Linear(2, 1), 9, counts_from_0=True)


def test_a_resume_is_no_proof_that_the_script_reads_the_position():
    with looptap.Run("saving.yaml"):
        fit(nn.Linear(2, 1), 3)
    with looptap.Run("saving.yaml") as run:
        fit(nn.Linear(2, 1), 3, counts_from_0=True)
    notes = torch.load(run.folder / "checkpoint_6.pt", weights_only=True)["notes"]
    assert "does not count its steps" in notes["inexact"]


def test_a_checkpoint_that_does_not_fit_changes_nothing():
    with looptap.Run("saving.yaml"):
        fit(nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1)), 3)
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 3))
    before = model[0].weight.clone()
    with pytest.raises(looptap.Error, match="'1.weight' has the shape"), looptap.Run("saving.yaml"):
        fit(model, 6)
    assert torch.equal(model[0].weight, before)


@pytest.mark.parametrize("skips_stage", [False, True])
def test_each_stage_gets_its_own_optimizers_state(skips_stage):
    def stages(steps):
        torch.manual_seed(0)
        model = nn.Linear(2, 1)
        looptap.watch(model)
        if not skips_stage or looptap.position().batch < 4:
            fit(model, 4)
        fit(model, steps)
        return model.weight.tolist()

    with looptap.Run():
        expected = stages(9)
    with looptap.Run("saving.yaml"):
        stages(7)
    with looptap.Run("saving.yaml"):
        assert stages(9) == expected


def test_lazy_modules_resume_whether_they_have_run_or_not():
    def lazy(steps):
        torch.manual_seed(0)
        used = nn.Sequential(nn.Linear(2, 3), nn.LazyBatchNorm1d(), nn.LazyLinear(1))
        model = nn.ModuleList([used, nn.LazyLinear(1)])
        model.forward = used.forward
        fit(model, steps)
        return [each.tolist() for each in used.state_dict().values()]

    with looptap.Run():
        expected = lazy(8)
    with looptap.Run("saving.yaml"):
        lazy(4)
    with looptap.Run("saving.yaml") as run:
        assert lazy(8) == expected
    assert f"resumed from {run.folder}/checkpoint_3.pt" in (run.folder / "log.txt").read_text()


@pytest.mark.parametrize("start", ["resume", "warm"])
def test_weights_that_are_tied_or_empty_and_those_after_them_are_restored(start):
    def make():
        model = nn.Sequential(*(nn.Linear(3, 3) for _ in range(4)))
        model[1].weight = model[0].weight
        model[1].register_buffer("empty", torch.zeros(0))
        model[2].register_buffer("view", model[2].weight.detach()[1])
        looptap.watch(model)
        looptap.watch_state("part", model[3])
        return model

    with looptap.Run("saving.yaml"):
        fit(trained := make(), 3)
    warm = ["run_name=w", "callbacks.checkpoint.warm_start=r/checkpoint_3.pt"]
    with looptap.Run("saving.yaml", set=warm if start == "warm" else []):
        model = make()
        optimizer = torch.optim.Adam(model.parameters())  # noqa: F841 - it takes its state
        looptap.position()
    torch.testing.assert_close(model.state_dict(), trained.state_dict(), rtol=0, atol=0)


def test_a_state_that_two_optimizers_could_own_is_refused():
    def stages(first, steps):
        model = nn.Linear(2, 1)
        looptap.watch(model)
        for end in (3, 6, 9, 12)[first:]:
            fit(model, min(end, steps))
            if end >= steps:
                break

    with looptap.Run("saving.yaml"):
        stages(0, 9)
    with pytest.raises(looptap.Error, match="made several"), looptap.Run("saving.yaml"):
        stages(2, 12)


def findings(run):
    said = subprocess.check_output(["looptap", "report", run.folder, "--json"])
    return {each["kind"]: each for each in json.loads(said)["findings"]}


@pytest.mark.parametrize("watches", [False, True])
def test_parameters_can_be_swapped_and_are_still_seen(watches):
    torch.__future__.set_swap_module_params_on_conversion(True)
    try:
        with looptap.Run("checkup.yaml") as run:
            model = nn.Sequential(nn.Linear(2, 1))
            optimizer = torch.optim.SGD(model.parameters())
            if watches:
                run.watch(model)
            fit(model, 3, optimizer)
            model.double().load_state_dict(model.state_dict())
            fit(model, 6, optimizer)
            optimizer.param_groups[0]["lr"] = float("nan")
            fit(model, 7, optimizer)
    finally:
        torch.__future__.set_swap_module_params_on_conversion(False)
    assert findings(run)["nan"]["tensor"] == "the parameter 0.weight"


def test_a_nan_in_the_last_update_of_a_dropped_model_is_found():
    def main():
        model = nn.Linear(128, 128, bias=False)
        optimizer = torch.optim.SGD(model.parameters())
        fit(model, 20, optimizer)
        optimizer.param_groups[0]["lr"] = float("nan")
        fit(model, 21, optimizer)

    with looptap.Run("checkup.yaml") as run:
        main()
    assert findings(run)["nan"]["step"] == 20


def scaled(is_bad, steps, fused=False, **options):
    with looptap.Run("checkup.yaml") as run:
        model = nn.Linear(16, 1)
        optimizer = torch.optim.Adam(model.parameters(), fused=fused)
        scaler = torch.amp.GradScaler("cpu", **options)
        for step in range(steps):
            with torch.autocast("cpu", torch.float16):
                y = model(torch.randn(8, 16))
                loss = (y - 1).square().mean()
                if is_bad(step):
                    loss = loss + (y - y).abs().sqrt().mean()  # sqrt has no slope at 0
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
    lines = map(json.loads, (run.folder / "metrics.jsonl").read_text().splitlines())
    skips = [line["value"] for line in lines if line["name"] == "skipped_updates"]
    serious = {kind: each for kind, each in findings(run).items() if each["severity"] != "note"}
    return skips[-1], {kind: serious[kind] for kind in serious.keys() & {"nan", "skipped_updates"}}


@pytest.mark.parametrize("fused", [False, True])
def test_a_run_of_skipped_updates_is_a_finding(fused):
    skips, found = scaled(lambda step: step >= 100, 130, fused, init_scale=16.0)
    assert (skips, list(found)) == (30, ["skipped_updates"])
    assert "30 updates in a row, from step 100 on" in found["skipped_updates"]["text"]


def test_a_gradient_that_no_scale_mends_is_named():
    skips, found = scaled(lambda step: True, 60)
    assert (skips, list(found)) == (60, ["nan"])
    assert "SqrtBackward" in found["nan"]["text"] or "AbsBackward" in found["nan"]["text"]
    assert "skipped 60 updates in a row" in found["nan"]["text"]


def test_many_skips_between_updates_are_a_finding():
    _, found = scaled(lambda step: step % 3 == 0, 90, init_scale=16.0, growth_interval=2)
    assert "skipped 30 updates in 90 steps" in found["skipped_updates"]["text"]


def test_a_scaler_that_finds_its_scale_is_no_finding():
    skips, found = scaled(lambda step: False, 60, init_scale=2.0**40)
    assert skips >= 20
    assert not found
