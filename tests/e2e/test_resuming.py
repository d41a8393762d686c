"""A resumed run equals an unbroken one, or says why it does not."""

import os
import random
import shutil
import signal
import time

import pytest
import torch
from harness import as_rank, wait_for

KILLED = -signal.SIGKILL


def settings(every=2, keep=3, **variables):
    checkpoint = {"checkpoint": {"every": every, "checkpoints_to_keep": keep}}
    return {"if_exists": "resume", "callbacks": [checkpoint], "variables": variables}


def train(box, config, *more, scenario="epochs", **options):
    return box.train(config, *more, program=["scenarios", scenario], **options)


def unbroken(box, config, **options):
    return train(box, {"variables": config["variables"]}, "run_name=whole", **options).stdout


def kill_and_resume(box, config, step, **options):
    train(box, config, f"variables.kill_after={step}", status=KILLED, **options)
    return train(box, config, **options)


def saved(box):
    return sorted(int(p.stem.split("_")[1]) for p in (box / "r").glob("checkpoint_*[0-9].pt"))


def flip_a_bit(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 0x10
    path.write_bytes(data)
    return bytes(data)


@pytest.mark.parametrize("variables", [{}, {"unfreeze_at": 8}, {"schedules": "before"}])
def test_shuffling_dropout_schedules_and_late_groups_resume_exactly(box, variables):
    config = settings(**variables)
    expected = unbroken(box, config)
    for step in (3, 10, 14, 20, 29):
        resumed = kill_and_resume(box, config, step)
        assert resumed.stdout == expected, step
        assert "resumed from" in resumed.stderr
        assert "warning" not in resumed.stderr
        shutil.rmtree(box / "r")


def test_a_checkpoint_between_the_last_batch_and_the_end_of_the_epoch(box):
    train(box, settings(every=100, save_after_data=1), status=KILLED)
    assert train(box, settings(every=100)).stdout == unbroken(box, settings())


@pytest.mark.parametrize("lbfgs", [False, True])
@pytest.mark.parametrize("step", [14, 20])
def test_the_trainer_resumes_a_shuffling_loader_exactly(box, lbfgs, step):
    config = settings(lbfgs=lbfgs)
    expected = unbroken(box, config, scenario="trained_epochs")
    assert "nan" not in expected
    assert kill_and_resume(box, config, step, scenario="trained_epochs").stdout == expected


@pytest.mark.parametrize(
    "variables", [{"watch_scheduler": False}, {"watch_optimizer": False}, {"schedules": "after"}]
)
def test_what_is_not_watched_or_steps_late_is_restored_too(box, variables):
    config = settings(**variables)
    assert kill_and_resume(box, config, 14).stdout == unbroken(box, config)


@pytest.mark.parametrize("variables", [{}, {"length": 0}])
def test_a_loop_that_starts_its_data_again_is_stopped_with_the_line_to_add(box, variables):
    config = settings(resumable=False, **variables)
    train(box, config, "variables.kill_after=14", status=KILLED)
    assert "looptap::resumable(run, *loader)" in train(box, config, status=1).stderr


@pytest.mark.parametrize(("early", "step"), [(True, 30), (False, 24)])
def test_a_late_group_gets_the_saved_learning_rate(box, early, step):
    config = settings(epochs=4, unfreeze_at=8, unfreeze_early=early)
    assert kill_and_resume(box, config, step).stdout == unbroken(box, config)


def test_a_late_group_that_misses_a_change_of_the_learning_rate_stops_the_loop(box):
    """The plateau scheduler lowers the rate as the third epoch ends, after step 30."""
    config = settings(epochs=4, unfreeze_at=8, unfreeze_early=False)
    train(box, config, "variables.kill_after=30", status=KILLED)
    assert "add the groups that run.position() has passed" in train(box, config, status=1).stderr


def test_an_epoch_that_is_longer_than_it_says_is_reported(box):
    assert "epoch 0 runs past the 8 steps" in train(box, settings(length=8)).stderr


def test_a_program_may_begin_to_watch_its_scheduler_and_loader(box):
    before = settings(watch_scheduler=False, resumable=False, kill_after=14)
    train(box, before, status=KILLED)
    resumed = train(box, settings())
    assert resumed.stdout.startswith("steps 30 ")
    assert "4 batches are skipped" in resumed.stderr


def test_a_group_that_the_resumed_program_does_not_add_stops_it_and_loses_nothing(box):
    config = settings(every=1, unfreeze_at=8, unfreeze_once=True)
    train(box, config, "variables.kill_after=12", status=KILLED)
    error = train(box, config, status=1).stderr
    assert "2 parameter groups, and the program's had 1" in error
    assert saved(box) == [10, 11, 12]


@pytest.mark.endurance
def test_any_flipped_bit_is_noticed_or_harmless(box):
    train(box, settings(every=14, keep=-1))
    expected = unbroken(box, settings())
    newest = box / "r/checkpoint_28.pt"
    whole = newest.read_bytes()
    pick = random.Random(1)
    directory = whole.index(b"PK\x01\x02")
    places = [pick.randrange(directory) for _ in range(8)]
    places += [pick.randrange(directory, len(whole)) for _ in range(12)]
    noticed = 0
    for at in places:
        newest.write_bytes(whole)
        damaged = flip_a_bit(newest, at)
        resumed = train(box, settings(every=14, keep=-1))
        assert resumed.stdout == expected
        if "checkpoint_28.pt is damaged" in resumed.stderr:
            noticed += 1
            assert "resumed from" in resumed.stderr.split("set aside as")[1]
            assert damaged in [path.read_bytes() for path in (box / "r").glob("*.damaged")]
    assert len(list((box / "r").glob("*.damaged"))) == noticed >= 8


def test_with_no_sound_checkpoint_it_stops_each_time(box):
    train(box, settings(keep=1, kill_after=4), status=KILLED)
    os.truncate(box / "r/checkpoint_4.pt", 1000)
    for _ in range(2):
        assert "no sound checkpoint" in train(box, settings(), status=1).stderr
    assert saved(box) == [4]


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("damaged", ["checkpoint_6.pt", "checkpoint_6.rank1.pt"])
def test_all_ranks_fall_back_to_the_same_checkpoint(box, first, damaged):
    for rank in (1, 0):
        train(box, settings(keep=-1, kill_after=6), status=KILLED, **as_rank(rank, 2))
    os.truncate(box / "r" / damaged, 1000)
    for rank in (first, 1 - first):
        config = settings(keep=-1, kill_after=5)
        train(box, config, status=KILLED, **as_rank(rank, 2))
        log = box / ("r/log.rank1.txt" if rank else "r/log.txt")
        assert "checkpoint_4.pt" in log.read_text().split("resumed from")[1]


def test_the_last_checkpoint_with_finite_weights_is_kept_and_named(box):
    result = train(box, settings(keep=2, nan_at=11, kill_after=20), status=KILLED)
    assert saved(box) == [10, 18, 20]
    assert result.stderr.count("checkpoint_10.pt is the last with finite ones") == 1
    assert "checkpoint_10.pt is the last with finite" in train(box, settings(keep=2)).stderr
    assert saved(box) == [10, 28, 30]


@pytest.mark.endurance
def test_20_kills_at_random_moments_and_some_damage_end_as_an_unbroken_run(box):
    pick = random.Random(7)
    config = settings(every=1, epochs=10**6, unfreeze_at=25, width=2000, sleep_ms=1)
    damaged = 0
    for _ in range(20):
        newest = max(saved(box), default=3)
        with box.start(config, program=["scenarios", "epochs"]) as job:
            wait_for(lambda newest=newest: max(saved(box), default=0) > newest)
            time.sleep(pick.uniform(0, 0.03))
            job.kill()
        path = box / f"r/checkpoint_{saved(box)[-1]}.pt"
        if pick.random() < 0.4:
            damaged += 1
            if pick.random() < 0.5:
                os.truncate(path, pick.randrange(path.stat().st_size))
            else:
                flip_a_bit(path, path.read_bytes().index(b"torch._utils"))
    config["variables"] |= {"epochs": saved(box)[-1] // 10 + 2, "sleep_ms": 0}
    assert train(box, config).stdout == unbroken(box, config)
    assert len(list((box / "r").glob("*.damaged"))) == damaged > 2
    assert not list((box / "r").glob(".looptap-*"))


def test_sparse_state_stays_sparse(box):
    train(box, settings(steps=4), scenario="sparse")
    checkpoint = torch.load(box / "r/checkpoint_4.pt", weights_only=True)
    graph, rows = (checkpoint["model"][name] for name in ("graph", "rows"))
    assert (graph.shape[0], graph.coalesce().values().tolist()) == (2**20, [16])
    assert (rows.layout, rows.values().tolist()) == (torch.sparse_csr, [5, 5, 5])
    assert checkpoint["optimizer"]["state"][0]["momentum_buffer"].is_sparse
    resumed = train(box, settings(), scenario="sparse")
    assert resumed.stdout == unbroken(box, settings(), scenario="sparse")


def test_a_model_on_the_stack_is_saved_as_it_is_now(box):
    box.run("scenarios", "new_head")
    assert torch.load(box / "out.pt", weights_only=True)["model"]["head.weight"].shape == (3, 2)
