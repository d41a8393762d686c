"""Writing a plugin: the generator, other compilers, replay, and the examples."""

import csv
import re
import shutil

import pytest
from harness import DEMO, EXAMPLE_PLUGINS, INCLUDE, ROOT, Trace, json_lines, profiler


def generate(box, name, *flags):
    """The two build commands and the YAML that the generator prints."""
    printed = box.run("looptap", "new-plugin", name, *flags).stdout
    return *re.findall(r"^  ((?:cmake|mkdir) .*)$", printed, re.M), printed.split("config:\n")[1]


@pytest.mark.parametrize("by_cmake", [True, False])
@pytest.mark.parametrize(
    ("kind", "says"),
    [
        ("trace_handler", ""),
        ("schedule", "2 active steps in 2 windows"),
        ("callback", "my_tool: 10 steps done, loss 0.1"),
    ],
)
def test_a_generated_plugin_builds_and_works_as_printed(box, kind, says, by_cmake):
    cmake, one_line, config = generate(box, "it's here/my_tool", "--kind", kind)
    box.env.pop("CMAKE_PREFIX_PATH", None)
    box.run("sh", "-c", cmake if by_cmake else one_line)
    assert says in box.train(config, "variables.batches=12").stderr
    if kind == "trace_handler":
        assert len(json_lines(box / "r/my_tool/ba5-rank0.jsonl")) == 16


def test_a_generated_handler_links_nothing_of_ours_and_gets_the_demos_spans(box):
    box.run("sh", "-c", generate(box, "slow")[0])
    needed = box.run("readelf", "-d", "--dyn-syms", "-W", "slow/build/slow.so").stdout
    assert not re.search(r"NEEDED.*(looptap|torch|c10)|UND .*looptap", needed)
    settings = ["profiler.prof_trace_handlers.slow.over_ms=0", "variables.epochs=1"]
    box.run("fashion_mnist", DEMO, "run_name=r", *settings, LOOPTAP_PLUGIN_PATH="slow/build")
    (path,) = box.folder.glob("runs/r/slow/*")
    spans = [line for line in json_lines(path) if not line["name"].startswith("callback/")]
    assert len(spans) == 4 * (7 + 2 * 9)  # steps, each with its phases and modules


def test_the_generator_overwrites_nothing_and_takes_only_usable_names(box):
    box.write("mine/notes", "keep")
    assert "exists already" in box.run("looptap", "new-plugin", "mine", status=2).stderr
    assert "cannot name" in box.run("looptap", "new-plugin", "my-tool", status=2).stderr
    assert box.files(".") == ["mine/notes"]


@pytest.mark.endurance
def test_plugins_from_other_compilers_and_string_abis_share_one_host(box):
    compilers = {
        "system_gcc": ["/usr/bin/g++"],
        "clang": ["clang++"],
        "old_strings": ["c++", "-D_GLIBCXX_USE_CXX11_ABI=0"],
        "new_strings": ["c++", "-D_GLIBCXX_USE_CXX11_ABI=1"],
    }
    if not all(shutil.which(command[0]) for command in compilers.values()):
        pytest.skip("needs the system's g++ and clang++")
    # The same class name in each, with nothing hidden: the hardest case for the dynamic linker.
    source = (ROOT / "core/cli/templates/trace_handler.cpp").read_text()
    source = source.replace("namespace {", "").replace("}  // namespace", "")
    flags = ["-std=c++17", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-I", INCLUDE]
    for name, command in compilers.items():
        path = box.write(f"{name}.cpp", source.replace('"my_plugin"', f'"{name}"'))
        box.run(*command, *flags, path, "-o", f"{name}.so")
    box.train(profiler(handlers=list(compilers)), "plugin_paths=.")
    for name in compilers:
        assert len(json_lines(box / f"r/{name}/ba5-rank0.jsonl")) == 16


def spans_in(folder):
    rows = []
    for path in sorted(folder.rglob("ba*.csv")):
        with path.open(newline="") as file:
            rows += csv.DictReader(file)
    return sorted(rows, key=lambda row: (row["begin_ns"], row["name"]))


def test_replay_gives_a_handler_what_it_got_in_the_run(box):
    config = profiler({"cyclic": {"active": 2, "repeat": 2}}, ["json", "csv"], steps=8)
    box.train(config, "profiler.torch_prof_enabled=true", program=["plain_loop"])
    before = {name: (box / "r" / name).read_bytes() for name in box.files("r")}
    config |= {"run_name": "r", "if_exists": "overwrite", "plugin_paths": str(EXAMPLE_PLUGINS)}
    box.looptap("replay", config, "r/traces/node0.json")

    (again,) = box.folder.glob("replay-*/r")
    live, replayed = spans_in(box / "r"), spans_in(again)
    assert len(live) > 500
    for then, now in zip(live, replayed, strict=True):
        assert int(now.pop("self_ns")) == pytest.approx(int(then.pop("self_ns")), abs=20)
        assert now == then
    assert box.windows(again / "traces") == box.windows()
    assert {name: (box / "r" / name).read_bytes() for name in box.files("r")} == before


def test_replay_reports_what_goes_wrong(box):
    box.train(profiler())
    trace = (box / "r/traces/node0.json").read_text()
    for content, reason in [
        (trace[:900], "not a readable trace"),
        ('{"traceEvents": []}', "not a trace that looptap wrote"),
        (trace.replace('Version":1', 'Version":99'), "a newer looptap"),
    ]:
        result = box.looptap("replay", profiler(), box.write("bad.json", content), status=1)
        assert reason in result.stderr
    arguments = ["r/traces/node0.json", "-o", ".", "--set", "run_name=r"]
    assert "earlier run" in box.looptap("replay", profiler(), *arguments, status=2).stderr
    failing = profiler(handlers=[{"unruly": {"throw_in": "on_records"}}])
    failing["plugin_paths"] = str(EXAMPLE_PLUGINS.parents[1] / "tests/plugins")
    assert "told to fail" in box.looptap("replay", failing, *arguments, status=1).stderr


def test_the_csv_example_keeps_text_as_text(box):
    name = '=1+1,"x"\ny'
    box.train(profiler(handlers=[{"csv": {"folder": "r/tables"}}, "json"], name=name))
    rows = [row for row in spans_in(box / "r/tables") if row["category"] == "category"]
    assert [(row["step"], row["warmup"]) for row in rows[:2]] == [("0", "1"), ("1", "0")]
    assert {row["name"] for row in rows} == {"'" + name}
    durations = [round(span["dur"] * 1000) for span in box.merged().find(name)]
    assert [int(row["duration_ns"]) for row in rows] == durations


def test_the_schedule_and_c_examples(box):
    handlers = ["json", {"span_count": {"prefix": "event/b"}}]
    result = box.train(profiler({"doubling": {"first": 3}}, handlers, batches=30))
    assert Trace(box / "r/traces/node0.json").steps() == [3, 6, 12, 24]
    assert "counted 4 spans" in result.stderr


@pytest.mark.parametrize(("mode", "steps"), [("min", 8), ("max", 3)])
def test_the_early_stopping_example(box, mode, steps):
    config = {"callbacks": [{"early_stopping": {"metric": "loss", "mode": mode, "patience": 2}}]}
    assert f"finished {steps} steps" in box.train(config).stdout
