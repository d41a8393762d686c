"""Values, layers and dialects resolve to what their author meant."""

import json

import pytest
from harness import ROOT


def schedule_of(resolved):
    ((name, options),) = resolved["profiler"]["prof_schedule"].items()
    return {"name": name, **options}


def handlers_of(resolved):
    return {k: v for item in resolved["profiler"]["prof_trace_handlers"] for k, v in item.items()}


def test_defaults_are_composers(box):
    resolved = box.resolve("profiler:")
    cycle = {"skip_first": 0, "wait": 0, "warmup": 1, "active": 4, "repeat": 1}
    assert schedule_of(resolved).items() >= cycle.items()
    assert list(handlers_of(resolved)) == ["json", "summary"]
    files = {
        "folder": "{run_name}/traces",
        "filename": "ep{epoch}-ba{batch}-rank{rank}.json",
        "artifact_name": "{run_name}/traces/ep{epoch}-ba{batch}-rank{rank}.json",
        "merged_trace_filename": "node{node_rank}.json",
        "merged_trace_artifact_name": "{run_name}/traces/merged_trace.json",
        "overwrite": False,
        "num_traces_to_keep": -1,
    }
    assert handlers_of(resolved)["json"].items() >= files.items()
    off = "overwrite use_gzip record_shapes profile_memory with_stack with_flops"
    flat = {
        "sys_prof_cpu": True,
        "sys_prof_memory": False,
        "sys_prof_disk": False,
        "sys_prof_net": False,
        "sys_prof_stats_thread_interval_seconds": 0.5,
        "torch_prof_folder": "{run_name}/torch_traces",
        "torch_prof_filename": "rank{rank}.{batch}.pt.trace.json",
        "torch_prof_artifact_name": "{run_name}/torch_traces/rank{rank}.{batch}.pt.trace.json",
        "torch_prof_num_traces_to_keep": -1,
    } | {f"torch_prof_{name}": False for name in off.split()}
    assert resolved["profiler"].items() >= flat.items()


@pytest.mark.parametrize(
    ("text", "value"), [("0010", 10), ("1e3", 1000), ('"3"', 3), ("1_000", 1000), ("+2.0", 2)]
)
def test_numbers(box, text, value):
    resolved = box.resolve(f"profiler: {{prof_schedule: {{cyclic: {{active: {text}}}}}}}")
    assert schedule_of(resolved)["active"] == value


@pytest.mark.parametrize("word", ["yes", "On", "TRUE", "no", "off"])
def test_switches_are_switches_only_where_one_is_wanted(box, word):
    resolved = box.resolve(f"run_name: {word}\nprofiler: {{sys_prof_net: {word}}}")
    assert resolved["profiler"]["sys_prof_net"] is (word not in ("no", "off"))
    assert resolved["run_name"] == word


@pytest.mark.parametrize("word", ["null", "None", "''", "~", ""])
def test_ways_to_disable_a_nullable_option(box, word):
    resolved = box.resolve(f"profiler:\n prof_trace_handlers:\n  json:\n   artifact_name: {word}")
    assert handlers_of(resolved)["json"]["artifact_name"] is None


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_files_as_editors_save_them(box, encoding, line_end):
    clean = "run_name: größe 模型 🙂\nprofiler:\n  sys_prof_net:\ton\t# note\n"
    mark = "\ufeff" if encoding == "utf-16-be" else ""
    saved = box.resolve((mark + clean.replace("\n", line_end)).encode(encoding))
    assert saved == box.resolve(clean)
    assert saved["run_name"] == "größe 模型 🙂"


def test_non_ascii_paths(box):
    box.write("réglages 設定/base.yaml", "profiler:\noutput_dir: sortie é")
    box.train("inherits: réglages 設定/base.yaml")
    assert box.merged("sortie é/r").steps() == [0, 1, 2, 3, 4]


def test_merge_keys_yield_to_local_keys_and_to_earlier_sources(box):
    resolved = box.resolve("""
variables: {a: &a {wait: 2, active: 3}, b: &b {wait: 9, repeat: 7}}
profiler: {prof_schedule: {cyclic: {active: 5, <<: [*a, *b]}}}""")
    assert schedule_of(resolved).items() >= {"wait": 2, "active": 5, "repeat": 7}.items()


def test_later_layers_win(box):
    keys = ["skip_first", "wait", "warmup", "active", "repeat"]

    def layer(n):
        return {"profiler": {"prof_schedule": {"cyclic": dict.fromkeys(keys[n - 1 :], n * 10)}}}

    box.write("sub/older.yaml", json.dumps(layer(1)).replace("10", "99"))
    box.write("sub/base.yaml", json.dumps(layer(1) | {"inherits": "older.yaml"}))
    path = "profiler.prof_schedule.cyclic"
    resolved = box.resolve(
        layer(2)
        | {"inherits": ["sub/older.yaml", "sub/base.yaml"], "experiments": {"e": layer(3)}},
        *("--set", f"{path}.repeat=50"),
        LOOPTAP_EXPERIMENT="e",
        LOOPTAP_SET=f"{path}.active=40 {path}.repeat=40",
    )
    assert [schedule_of(resolved)[key] for key in keys] == [10, 20, 30, 40, 50]


def test_inherits_inside_a_block_takes_only_that_block(box):
    box.write("other.yaml", "run_name: theirs\nprofiler: {sys_prof_net: on, schedule: {wait: 6}}")
    resolved = box.resolve("profiler: {schedule: {inherits: other.yaml}}")
    assert schedule_of(resolved)["wait"] == 6
    assert (resolved["run_name"], resolved["profiler"]["sys_prof_net"]) == (None, False)


def test_another_schedules_name_replaces_the_schedule(box):
    config = "profiler: {prof_schedule: {cyclic: {wait: 3}}}"
    assert (
        schedule_of(box.resolve(config, "--set", "profiler.prof_schedule=always"))["name"]
        == "always"
    )
    assert schedule_of(box.resolve(config, "--set", "profiler.prof_schedule=cyclic"))["wait"] == 3


def test_lists_are_replaced_whole_or_addressed_by_name(box):
    key = "profiler.prof_trace_handlers"
    addressed = handlers_of(box.resolve("profiler:", "--set", f"{key}.json.folder={{run_name}}/x"))
    assert list(addressed) == ["json", "summary"]
    assert addressed["json"]["folder"] == "{run_name}/x"
    assert list(handlers_of(box.resolve("profiler:", "--set", f"{key}=[summary]"))) == ["summary"]


def test_references_keep_their_type_and_see_overrides(box):
    resolved = box.resolve(
        """
variables: {n: 2, cycle: {active: "${variables.n}"}, text: "$${kept} ${variables.n}x"}
profiler:
  schedule: ${variables.cycle}""",
        *("--set", "variables.n=7"),
    )
    assert schedule_of(resolved)["active"] == 7
    assert resolved["variables"]["text"] == "${kept} 7x"


OWN_FILES = ["log.txt", "metrics.jsonl", "resolved_config.yaml", "steps.jsonl"]


@pytest.mark.parametrize(
    ("key", "left"),
    [
        ("enabled", []),
        ("profiler.enabled", []),
        ("profiler.prof_schedule.cyclic.enabled", OWN_FILES),
        ("profiler.prof_trace_handlers.json.enabled", OWN_FILES),
    ],
)
def test_anything_can_be_switched_off(box, key, left):
    assert "finished 8 steps" in box.train("profiler:", f"{key}=false").stdout
    assert [name for name in box.files("r") if not name.startswith("control/")] == left


def test_a_missing_plugin_that_is_switched_off_is_no_error(box):
    assert "finished" in box.train("callbacks: [elsewhere: {enabled: no, any: thing}]").stdout


def test_the_resolved_config_reproduces_the_run(box):
    config = """
variables: {name: "$${odd} 'é' #1", wait: 1}
profiler: {schedule: {wait: "${variables.wait}", repeat: 0}}
experiments: {short: {profiler: {schedule: {active: 2}}}}"""
    box.train(config, "variables.batches=12", LOOPTAP_EXPERIMENT="short")
    saved = (box / "r/resolved_config.yaml").read_text()
    box.train(saved, "run_name=again")
    assert len(box.windows()) == 3
    assert box.windows("again/traces") == box.windows()
    assert box.merged("again").find("${odd} 'é' #1")
    assert (box / "again/resolved_config.yaml").read_text() == saved.replace('"r"', '"again"')


@pytest.mark.parametrize("value", ["a b=c", "x; y=1", "it's", 'say "hi" \\ [', "{run_name}/x", "#"])
def test_looptap_run_hands_any_value_over_unchanged(box, value):
    box.train("profiler:", f"variables.name={value}", "variables.batches=2")
    assert len(box.merged().find(value)) == 2


def test_looptap_run_passes_on_the_section_and_the_programs_status(box):
    config = "trainer:\n  tools: {run_name: s, profiler: {}}\nother: !custom x"
    box.looptap("run", config, "--section", "trainer.tools", "--", "scripted_loop")
    assert box.merged("s").steps()
    box.train("", program=("sh", "-c", "exit 9", "--set"), status=9)
    assert "cannot run absent" in box.train("", program=("absent",), status=2).stderr


def test_without_a_config_nothing_is_written(box):
    assert box.run("scripted_loop").stderr == ""
    assert box.files(".") == []


COMPOSER_FLAT = """
prof_schedule: {cyclic: {wait: 1}}
prof_trace_handlers:
  json: {folder: a}
  json+2: {folder: b, remote_file_name: up}
sys_prof_cpu: false
"""
COMPOSER_NESTED = """
profiler:
  schedule: {cyclic: {wait: "1"}}
  trace_handlers:
    - json: {folder: a}
    - json: {folder: b, artifact_name: up}
  torch_prof_with_flops: false
  torch_prof_memory_filename: null
"""


@pytest.mark.parametrize("config", [COMPOSER_FLAT, COMPOSER_NESTED])
def test_composers_forms(box, config):
    assert list(handlers_of(box.resolve(config)).values())[1]["artifact_name"] == "up"
    box.train(config)
    assert box.windows("a") == box.windows("b") == {"ep0-ba6-rank0.json": [1, 2, 3, 4, 5]}


def test_llm_foundrys_form_inside_a_training_config(box):
    resolved = box.resolve(
        """
variables: {out: traces}
model: {width: "${oc.env:WIDTH}", width: 2}
profiler:
  schedule: {wait: 1, active: 2}
  json_trace_handler:
    folder: ${variables.out}/{run_name}
    merged_trace_remote_file_name: all.json
  torch_prof_with_stack: true
  torch_prof_remote_file_name: ops.json""",
        *("--section", "profiler", "--set", "profiler.schedule.wait=3"),
    )
    assert schedule_of(resolved).items() >= {"name": "cyclic", "wait": 3, "active": 2}.items()
    (handler,) = handlers_of(resolved).values()
    assert handler["folder"] == "traces/{run_name}"
    assert handler["merged_trace_artifact_name"] == "all.json"
    assert resolved["profiler"]["torch_prof_artifact_name"] == "ops.json"
    assert handlers_of(box.resolve("profiler: {schedule: {}, json_trace_handler: {}}")) == {}


READY = sorted(set((ROOT / "configs").glob("*.yaml")) - {ROOT / "configs/checkup.yaml"})


@pytest.mark.parametrize("path", READY, ids=lambda p: p.name)
def test_each_ready_config_profiles_a_real_loop(box, path):
    assert path.read_text().startswith("# yaml-language-server: $schema=../schemas/config.schema")
    result = box.run("looptap", "run", path, "--", "plain_loop")
    assert "event/backward" in result.stderr
    warnings = [line for line in result.stderr.splitlines() if "warning" in line]
    # The demo's metric and length are not this loop's, and a busy machine may stall a step.
    expected = ("eval/accuracy", "max_duration", "flight_recorder", "the median", "for a core")
    assert [line for line in warnings if not any(words in line for words in expected)] == []
    assert list((box / "runs").glob("*/traces/ep0-*.json"))
