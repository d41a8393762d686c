"""What a run keeps about itself: its log, its metrics, its environment and its source."""

import hashlib
import json
import re
import socket

import pytest
from harness import DEMO, json_lines

RECORD = {"callbacks": ["run_record"]}
TRACKED = {"callbacks": [{"run_record": {"enable_git_track": True}}]}
LEVELS = ["debug", "info", "warning", "error", "critical"]


def special(what):
    return RECORD | {"variables": {"special_step": 2, "special": what}}


def record(box, name="r/environ.json"):
    return json.loads((box / name).read_text())


def test_the_logger_has_five_levels_for_the_console_and_the_file(box):
    console = box.train(special("talk"), "log_level=warning").stderr
    for text in (console, (box / "r/log.txt").read_text()):
        lines = re.findall(r"^\[\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d{3}\] (\w+): (\w+)", text, re.M)
        assert lines == [(level, "first") for level in LEVELS[2:]] + [
            (level, "second") for level in LEVELS
        ]
        assert text.count("\n  [forged] line") == 5


def test_plugins_share_the_log_and_attempts_add_to_it(box):
    config = {"callbacks": [{"event_log": {"use_host": True}}], "variables": {"batches": 1}}
    assert "looptap: debug: event_log: heard" in box.train(config).stderr
    box.write("r/log.txt", (box / "r/log.txt").read_text() + "[cut short by a cra")
    box.train(config)
    messages = [line.split("] ")[1] for line in (box / "r/log.txt").read_text().splitlines()]
    assert messages == ["debug: event_log: heard", "critical: event_log: loud"] * 2


def test_metrics_and_step_times_stream_as_json_lines(box):
    box.train(special("metrics"))
    metrics = json_lines(box / "r/metrics.jsonl")
    losses = [(line["step"], line["value"]) for line in metrics if line["name"] == "loss"]
    assert losses == [(step, 1 / (step + 1)) for step in range(8)]
    assert {line["name"]: line["value"] for line in metrics}['-not, a "number"'] == "NaN"
    assert metrics[0]["time"] == pytest.approx((box / "r/environ.json").stat().st_mtime, abs=60)
    assert sum(line["steps"] for line in json_lines(box / "r/steps.jsonl")) == 8


def test_the_record_says_how_the_run_was_made(box):
    config = RECORD | {"description": "a try", "variables": {"steps": 1}}
    box.train(config, program=["scenarios", "resumable"], MY_SETTING="é")
    made = record(box)
    assert (made["seed"], made["description"], made["host"]) == (5, "a try", socket.gethostname())
    assert (made["command"], made["environment"]["MY_SETTING"]) == (["scenarios", "resumable"], "é")
    assert made["versions"]["looptap"] == box.run("looptap", "--version").stdout.strip()
    assert re.fullmatch(r"2\.\d+\.\d+", made["versions"]["libtorch"])
    assert any("libtorch_cpu" in library for library in made["libraries"])
    box.train(special("talk"))
    assert record(box, "r/environ_1.json")["description"] == '=described, in "code"'


def test_a_seed_is_applied_only_if_given(box):
    def weights(*settings):
        config = RECORD | {"variables": {"keep_seed": True, "steps": 1}}
        return box.train(config, *settings, program=["scenarios", "resumable"]).stdout

    assert weights("seed=17") == weights("seed=17") != weights("seed=18")
    assert record(box)["seed"] == 17
    unseeded = weights("run_name=s")
    assert weights(f"seed={record(box, 's/environ.json')['seed']}") == unseeded


def test_secrets_never_reach_the_disk(box):
    secrets = {
        name: f"hunter{i}value"
        for i, name in enumerate(
            ["MY_API_TOKEN", "PGPASSWORD", "AWS_SECRET_ACCESS_KEY", "wandb_api_key", "OUR_OWN"]
        )
    }
    leaks = {
        "COPY": "x hunter0value y",
        "PROXY": "http://me:hunter7@host/",
        "URL": "http://h/?token=hunter8&a=1",
    }
    kept = {"TOKENIZERS_PARALLELISM": "false", "MAX_TOKENS": "4096000"}
    command = [
        "scripted_loop",
        "--api-key",
        "hunter9",
        "--password=hunter10",
        "hunter1value",
        "--lr",
        "3",
    ]
    box.train(
        RECORD, "callbacks.run_record.withhold=OUR_*", program=command, **secrets, **leaks, **kept
    )
    everything = "".join((box / "r" / name).read_text() for name in box.files("r"))
    assert "hunter" not in everything
    assert "MY_API_TOKEN" not in everything
    assert kept.items() <= record(box)["environment"].items()
    assert record(box)["environment"]["URL"] == "http://h/?token=[withheld]&a=1"
    assert record(box)["command"][-2:] == ["--lr", "3"]


def test_git_tracking_gives_back_the_exact_source_and_touches_nothing(box):
    def git(*words, folder="."):
        return box.run(
            "git", "-C", folder, "-c", "user.name=t", "-c", "user.email=t@example.com", *words
        ).stdout

    def state():
        files = [path for path in box.folder.rglob("*") if path.is_file() and "r" not in path.parts]
        return {
            path: hashlib.sha1(path.read_bytes()).digest()
            for path in files
            if path.name != "c.yaml"
        }

    git("init", "--initial-branch=work")
    for name in ("changed", "staged", "removed", "renamed"):
        box.write(name, name)
    box.write(".gitignore", "ignored\n")
    git("add", ".")
    git("commit", "--no-gpg-sign", "-m", "first")
    git("mv", "renamed", "new name")
    box.write("staged", "staged once")
    git("add", "staged")
    (box / "removed").unlink()
    source = {
        "changed": b"again\r\n",
        "staged": b"and edited",
        "src/*new é": b"\0\xff",
        "new name": b"renamed",
    }
    unwanted = {
        "ignored": b"x",
        ".env": b"A=1",
        "notes": b"hunter2value",
        "data": bytes(3000),
        "old/resolved_config.yaml": b"x",
    }
    for name, content in (source | unwanted).items():
        box.write(name, content)

    before = state()
    box.train(TRACKED, "callbacks.run_record.max_file_size=2KiB", MY_TOKEN="hunter2value")
    assert state() == before
    tracked = record(box)["git"]
    assert (tracked["branch"], sorted(tracked["left_out"])) == ("work", [".env", "data", "notes"])
    git("clone", "--quiet", ".", "copy")
    git("checkout", tracked["commit"], folder="copy")
    git("apply", box / "r" / tracked["patch"], folder="copy")
    restored = [
        name for name in box.files("copy") if not name.startswith(".git") and name != "c.yaml"
    ]
    assert {name: (box / "copy" / name).read_bytes() for name in restored} == source


def test_git_tracking_outside_a_checkout_and_before_the_first_commit(box):
    error = box.train(TRACKED, status=2, GIT_CEILING_DIRECTORIES=box.folder.parent).stderr
    assert re.search(r"c.yaml:1:\d+: 'enable_git_track'.*set 'git_folder'", error)
    box.run("git", "init", "fresh")
    box.write("fresh/main.cpp", "int main() {}")
    box.train(TRACKED, "callbacks.run_record.git_folder=fresh")
    assert "+int main() {}" in (box / "r/source.patch").read_text()


def test_with_a_null_output_dir_nothing_is_written(box):
    more = ["callbacks.sheet={}", "debugging.forward_hooks.dump={}", "variables.stop_at_step=12"]
    result = box.run("fashion_mnist", DEMO, "output_dir=null", *more, LOOPTAP_EXPERIMENT="deep")
    assert "event/forward" in result.stderr  # the summary needs no file
    assert "left out: json, flight_recorder" in result.stderr
    assert list(box.folder.iterdir()) == []
