"""Paths with ~, and durations that are huge or no number."""

import pytest
from harness import TEST_PLUGINS, profiler


def test_a_tilde_is_the_home_folder_in_every_path(box):
    home = box / "h{o}me"
    box.write(home / "base.yaml", "description: inherited")
    (home / "plugins").symlink_to(TEST_PLUGINS)
    callbacks = [
        {"sheet": {"filename": "~/runs.csv"}},
        {"tensorboard": {"folder": "~/board"}},
        {"report": {"filename": "~/report.html"}},
        "event_log",
    ]
    config = profiler(handlers=[{"json": {"folder": "~/traces"}}]) | {"callbacks": callbacks}
    config |= {"inherits": "~/base.yaml", "plugin_paths": ["~/plugins"]}
    config |= {"stores": [{"folder": {"root": "~/copies"}}]}
    box.train(config, "output_dir=~/runs", HOME=home, LOOPTAP_PLUGIN_PATH="")
    made = {"runs", "runs.csv", "board", "report.html", "traces", "copies"}
    assert {path.name for path in home.iterdir()} >= made
    assert "inherited" in (home / "runs.csv").read_text()
    assert not list(box.folder.rglob("~"))


def test_a_tilde_elsewhere_is_a_plain_character(box):
    box.train(profiler(), 'run_name="~"', "output_dir=~no such user", HOME=box / "home")
    assert (box / "~no such user/~/traces/node0.json").exists()


def test_key_files_and_checkouts_are_found_from_home(box):
    sheet = {"sheet": {"sheet_track_name": "a", "credential_path": "~/key.json"}}
    errors = box.train({"callbacks": [sheet]}, status=2, HOME=box / "home").stderr
    assert str(box / "home/key.json") in errors
    box.run("git", "init", "home")
    box.run(
        "git",
        "-C",
        "home",
        "-c",
        "user.name=a",
        "-c",
        "user.email=a@b",
        "commit",
        "--allow-empty",
        "-mx",
    )
    record = {"run_record": {"enable_git_track": True, "git_folder": "~/"}}
    box.train({"callbacks": [record]}, HOME=box / "home")


@pytest.mark.unsanitized
def test_a_checkpoint_is_restored_from_home(box):
    options = {"program": ["scenarios", "resumable"], "HOME": box / "home"}
    saved = box.train(
        {"callbacks": [{"checkpoint": {"folder": "~/saved", "every": 20}}]}, **options
    ).stdout
    config = {"variables": {"restore": "~/saved/checkpoint_20.pt"}}
    assert box.train(config, **options).stdout == saved


def test_a_huge_interval_means_never(box):
    box.train(
        "profiler: {prof_schedule: always, sys_prof_memory: true,\n"
        "  sys_prof_stats_thread_interval_seconds: 1_000_000_000_000}\n"
        "callbacks: [sheet: {interval_seconds: 1e300}]\n"
        "variables: {sleep_ms: 10}"
    )
    assert len(box.merged().find("process/memory", "C")) == 2  # at the window's edges
    assert "0.125" in (box / "runs.csv").read_text()


@pytest.mark.parametrize("value", ["nan", "-nan", "inf", "1e999"])
def test_nan_and_inf_are_no_duration_and_no_tolerance(box, value):
    box.looptap("schedule", profiler(), "--batches=3", f"--step-seconds={value}", status=2)
    for command in (["ctl", ".", "status", "--timeout"], ["diff", ".", ".", "--rtol"]):
        errors = box.run("looptap", *command[:-1], f"{command[-1]}={value}", status=2).stderr
        assert "no finite number" in errors
    for key in ("close_timeout_seconds", "profiler.sys_prof_stats_thread_interval_seconds"):
        assert "must be a number" in box.errors(profiler(), "--set", f"{key}={value}")
