"""What the SDK gives to any plugin: nothing is kept for the built-ins."""

import json
import re

import pytest
from harness import (
    INCLUDE,
    ROOT,
    TEST_PLUGINS,
    UNTIL_STOPPED,
    Trace,
    json_lines,
    profiler,
    wait_for,
)


def with_keys(config, **keys):
    config["profiler"] |= keys
    return config


@pytest.mark.parametrize(
    ("keys", "readings"),
    [
        ({}, []),
        ({"gauge": None}, [1]),
        ({"gauge": {"reading": 2}}, [2]),
        ({"gauge": {"level": 3}}, [3]),
        ({"gauge_reading": 4}, [4]),
        ({"gauge_level": 5}, [5]),
        ({"gauge": False}, []),
        ({"gauge": {"reading": 2}, "gauge_enabled": False}, []),
    ],
)
def test_a_trace_source_from_outside_stands_under_profiler(box, keys, readings):
    box.train(with_keys(profiler(), **keys))
    assert box.merged().series("gauge", "reading") == readings


def test_a_later_layer_wins_whichever_name_it_uses(box):
    box.train(with_keys(profiler(), gauge={"reading": 2}), "profiler.gauge_level=7")
    assert box.merged().series("gauge", "reading") == [7]


@pytest.mark.parametrize(
    ("keys", "says"),
    [
        ({"gauge_readng": 1}, "reading"),
        ({"gauge": {"reading": 1, "level": 2}}, "level"),
        ({"gauge": {"reading": "high"}}, "a number"),
    ],
)
def test_mistakes_in_its_keys_are_named(box, keys, says):
    config = with_keys(profiler(), **keys)
    assert says in box.errors(config, LOOPTAP_PLUGIN_PATH=TEST_PLUGINS)


def test_plugins_add_commands_to_ctl(box):
    config = profiler({"always": {"save_every": 5}}, **UNTIL_STOPPED) | {"callbacks": ["reader"]}
    with box.start(with_keys(config, gauge=None)) as job:
        window = box / "r/traces/ep0-ba5-rank0.json"
        wait_for(window.exists)
        assert box.ctl("turn", 9).stdout == "is: 9\nwas: 1\n"
        assert "gauge: turn takes one number" in box.ctl("turn", status=1).stderr
        assert "'turn'" in box.ctl("trun", status=2, LOOPTAP_PLUGIN_PATH=TEST_PLUGINS).stderr

        (counts,) = json.loads(box.ctl("count", window, "--json").stdout)
        trace = Trace(window)
        assert counts == {
            "rank": 0,
            "windows": 1,
            "spans": len(trace.of_phase("X")),
            "events": len(trace.events),
        }
        assert "missing.json" in box.ctl("count", "missing.json", status=1).stderr
        assert "disabled" not in box.stop(job)[1]
    readings = box.merged().series("gauge", "reading")
    assert (readings[0], readings[-1]) == (1, 9)


def test_metrics_from_start_and_close_are_kept_and_no_event_follows_close(box):
    callbacks = [{"event_log": {"tag": tag, "at_both_ends": True}} for tag in "ab"]
    lines = box.train({"callbacks": callbacks}, "variables.batches=1").stdout.splitlines()
    names = {line["name"] for line in json_lines(box / "r/metrics.jsonl")}
    assert names == {"a start", "b start", "loss", "a close", "b close"}
    for tag in "ab":
        heard = [line.split()[1] for line in lines if line.startswith(f"{tag} ")]
        assert (heard[:3], heard[-1]) == (["init", "metric", "metric"], "closes")


def test_the_template_rotates_and_announces_its_files_and_respects_if_exists(box):
    template = ROOT / "core/cli/templates/trace_handler.cpp"
    assert len(template.read_text().splitlines()) <= 35
    box.run("c++", "-std=c++17", "-shared", "-fPIC", "-I", INCLUDE, template, "-o", "my_plugin.so")
    handler = {"my_plugin": {"num_traces_to_keep": 2, "artifact_name": "up/{batch}.jsonl"}}
    config = profiler({"always": {"save_every": 2}}, [handler], name='"quoted"\n')
    config |= {"plugin_paths": ".", "stores": [{"folder": {"root": "store"}}]}
    box.train(config)
    assert box.files("r/my_plugin") == ["ba6-rank0.jsonl", "ba8-rank0.jsonl"]
    assert box.files("store") == [f"up/{batch}.jsonl" for batch in (2, 4, 6, 8)]
    assert '"quoted"\n' in [span["name"] for span in json_lines(box / "store/up/2.jsonl")]
    assert "earlier run" in box.train(config, status=2).stderr
    box.train(config, "if_exists=overwrite", "variables.batches=2")
    assert box.files("r/my_plugin") == ["ba2-rank0.jsonl"]


@pytest.mark.unsanitized
def test_each_header_compiles_alone_as_cxx17(box):
    headers = sorted((INCLUDE / "looptap/plugin").glob("*.hpp"))
    headers = [
        h for h in headers if h.stem in ("files", "traces", "json", "text", "threads", "process")
    ]
    assert len(headers) == 6
    flags = ["-std=c++17", "-Wall", "-Wextra", "-Werror", "-fsyntax-only", "-I", INCLUDE]
    for header in headers:
        box.run("c++", *flags, box.write("use.cpp", f'#include "{header}"'))


def test_every_function_of_the_abi_says_which_thread_may_call_it():
    text = (INCLUDE / "looptap/abi.h").read_text()
    text = re.sub(r"(?s)/\*.*?\*/", lambda comment: comment[0].replace(";", ","), text)
    declarations = text.split(";")  # each with the comment before it
    functions = [d for d in declarations if re.search(r"\(\*\w+\)\(", d)]
    assert len(functions) > 40
    assert [d for d in functions if not re.search(r"\[(any|loop|plugin|rule) thread\]", d)] == []


def test_a_program_that_ignores_sigchld_learns_whether_git_failed(box):
    config = {"callbacks": [{"run_record": {"enable_git_track": True}}]}
    program = ["env", "--ignore-signal=CHLD", "scripted_loop"]
    assert "not a git repository" in box.train(config, program=program, status=2).stderr

    box.write("file", "text")
    identity = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
    for command in (["init"], ["add", "file"], [*identity, "commit", "-m", "first"]):
        box.run("git", *command)
    box.train(config, program=program)
    commit = box.run("git", "rev-parse", "HEAD").stdout.strip()
    assert any(commit in path.read_text() for path in (box / "r").glob("*.json"))
