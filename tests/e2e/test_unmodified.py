"""`looptap run` on programs that have never heard of looptap."""

import signal

import numpy as np
import pytest
from harness import BUILD, NEVER, Trace, profiler
from unmodified import check_unmodified


@pytest.mark.parametrize("kind", ["cnn", "gan"])
def test_steps_modules_and_a_planted_nan_are_found(box, kind):
    check_unmodified(box, "looptap", BUILD / "bin/unmodified", kind)


def test_operators_dumps_and_the_report_work(box):
    config = profiler({"cyclic": {"skip_first": 5, "warmup": 0, "active": 2}})
    config["profiler"]["torch_prof_record_shapes"] = True
    config["debugging"] = {"forward_hooks": [{"dump": {"module_filter": ["head"]}}]}
    box.train(config | {"callbacks": ["report"]}, program=["unmodified", "cnn"])
    assert box.merged().steps() == [5, 6]
    assert len(box.merged().find("aten::convolution_backward")) == 2
    assert np.load(next((box / "r").rglob("dumps_0.npz")))["head.fwd"].shape[1:] == (32, 2)
    assert "aten::convolution" in (box / "r/report.html").read_text()


def test_the_config_picks_the_optimizer_that_ends_a_step(box):
    def updates_in_the_first_step(*settings):
        box.train(
            profiler("always"), "if_exists=overwrite", *settings, program=["unmodified", "gan"]
        )
        first = box.merged().find("event/batch")[0]
        updates = box.merged().find("event/optimizer_step")
        return sum(span["ts"] < first["ts"] + first["dur"] for span in updates)

    assert updates_in_the_first_step() == 2
    assert updates_in_the_first_step("step_optimizer=0") == 1


def test_a_guard_stops_the_program_and_the_failing_step_is_kept(box):
    config = profiler("always") | {
        "debugging": {"forward_hooks": [{"nan": {"raise_exception": True}}]}
    }
    result = box.train(config, program=["unmodified", "cnn", "7"], status=-signal.SIGABRT)
    assert ", in head (Linear), made 64 +inf" in result.stderr
    assert box.merged().steps() == list(range(8))


def test_a_filter_that_matches_nothing_is_refused_before_the_first_update(box):
    config = {"debugging": {"forward_hooks": [{"nan": {"module_filter": ["haed"]}}]}}
    result = box.train(config, program=["unmodified", "cnn"], status=2)
    assert ("haed" in result.stderr, result.stdout) == (True, "")


def test_the_exit_status_passes_through_and_children_are_left_alone(box):
    program = ["unhooked_training", "env; unmodified cnn | wc -l; exit 9"]
    result = box.train(profiler("always"), program=program, status=9)
    assert "LOOPTAP_CONFIG" not in result.stdout
    assert "preload" not in result.stdout
    assert result.stdout.split()[-1] == "61"
    assert result.stderr.count("steps and") == 1


def test_live_capture_and_signals(box):
    program = ["looptap", "run", "r.yaml", "--", "unhooked_training", "forever"]
    with box.start(profiler(NEVER), program) as job:
        box.status()
        path = box.ctl("capture", "--steps", 3).stdout.strip()
        assert len(Trace(box / path).steps()) == 3
        job.terminate()
        assert job.wait() == -signal.SIGTERM


def test_a_program_that_has_a_run_is_not_observed_twice(box):
    result = box.train(profiler("always", steps=20), program=["plain_loop"])
    assert "from outside" not in result.stderr
    assert box.merged().steps() == list(range(20))
