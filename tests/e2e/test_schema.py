"""The generated files are current, and the schema agrees with `looptap validate`."""

import json
import sys

import jsonschema
import pytest
import yaml
from harness import ROOT
from test_config_values import COMPOSER_FLAT, COMPOSER_NESTED

SCHEMA = json.loads((ROOT / "schemas/config.schema.json").read_text())

GOOD = [path.read_text() for path in sorted((ROOT / "configs").glob("*.yaml"))] + [
    "",
    "profiler:",
    COMPOSER_FLAT,
    COMPOSER_NESTED,
    "profiler: {schedule: {wait: 1e3}, json_trace_handler: {artifact_name: None}}",
    "profiler: {prof_trace_handlers: [json: {queue_size: 1.5 GiB, schedule: always}, summary]}",
    "profiler: {prof_schedule: {steps: {at: 7}}, torch_prof_enabled: null}",
    "inherits: checkup",
    "checks: {select: 'training, run', ignore: [gap, {no_gradient: {module: a}}], fail_on: error}",
    "checks: {select: nan, ignore: {nan: {module: [a, b]}}, rules: {data_wait: {share: 0.5}}}",
    "callbacks: {memory_monitor: {}, activation_monitor: {interval: 5, only_log_wandb: false}}",
]
BAD = [
    "profiling: {}",
    "profiler: 3",
    "if_exists: ask",
    "variables: [a]",
    "callbacks: [json]",
    "plugin_paths: {a: b}",
    "profiler: {sys_prof_cpu: maybe}",
    "profiler: {sys_prof_cpus: true}",
    "profiler: {sys_prof_stats_thread_interval_seconds: 0}",
    "profiler: {torch_prof_num_traces_to_keep: -2}",
    "profiler: {prof_schedule: cylic}",
    "profiler: {prof_schedule: [cyclic]}",
    "profiler: {prof_schedule: {cyclic: {}, always: {}}}",
    "profiler: {prof_schedule: {cyclic: {actve: 4}}}",
    "profiler: {prof_schedule: {cyclic: {active: 0}}}",
    "profiler: {prof_schedule: {cyclic: {active: 2.5}}}",
    "profiler: {prof_schedule: {cyclic: {active: null}}}",
    "profiler: {prof_schedule: {cyclic: {wait: '-1'}}}",
    "profiler: {prof_schedule: {cyclic: {per: day}}}",
    "profiler: {prof_trace_handlers: [{json: {}, summary: {}}]}",
    "profiler: {prof_trace_handlers: [json: {folder: null}]}",
    "profiler: {prof_trace_handlers: [json: {queue_size: lots}]}",
    "profiler: {prof_trace_handlers: [json: {schedule: {timed: {active: 0}}}]}",
    "checks: {select: [nam]}",
    "checks: {ignore: [{nan: head}]}",
    "checks: {fail_on: note}",
    "checks: {rules: {data_wait: {shar: 0.5}}}",
    "experiments: {a: {profiler: {enbled: false}}}",
]


@pytest.mark.parametrize(("text", "valid"), [(t, True) for t in GOOD] + [(t, False) for t in BAD])
def test_schema_and_validate_agree(box, text, valid):
    box.write("quick_look.yaml", (ROOT / "configs/quick_look.yaml").read_text())
    assert jsonschema.Draft7Validator(SCHEMA).is_valid(yaml.safe_load(text)) == valid
    box.looptap("validate", text, status=0 if valid else 2)


def test_the_schema_is_one_and_takes_a_resolved_config(box):
    jsonschema.Draft7Validator.check_schema(SCHEMA)
    jsonschema.validate(box.resolve("{profiler: {}, checks: {ignore: [gap]}}"), SCHEMA)


def test_generated_files_match_the_declarations(box):
    box.run(sys.executable, ROOT / ".ci/generate.py", box.folder)
    assert len(box.files(".")) == 3
    for name in box.files("."):
        assert (box / name).read_text() == (ROOT / name).read_text(), "run ./dev lint --fix"
