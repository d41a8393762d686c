"""Bad configs are refused with the file, the line, the cause and the fix."""

import pytest


def cyclic(options):
    return f"profiler:\n  prof_schedule:\n    cyclic:\n      {options}\n"


def handler(options):
    return f"profiler:\n  prof_trace_handlers:\n    - json:\n        {options}\n"


ALIAS_BOMB = "variables:\n  a0: &a0 [x, x]\n" + "".join(
    f"  a{i}: &a{i} [*a{i - 1}, *a{i - 1}]\n" for i in range(1, 40)
)
REFERENCE_BOMB = "variables:\n  a0: xx\n" + "".join(
    f"  a{i}: ${{variables.a{i - 1}}}${{variables.a{i - 1}}}\n" for i in range(1, 40)
)

CASES = [
    (cyclic("actve: 4"), "4:7", "did you mean 'active'?"),
    ("profiler: {}\nprofiler: {}\n", "2:1", "'profiler' is given twice, first on line 1"),
    ("profiling: {}\n", "1:1", "did you mean 'profiler'?"),
    (cyclic("active: -1"), "4:15", "a whole number of at least 1, but is '-1'"),
    (cyclic("active: 2.5"), "4:15", "a whole number"),
    (cyclic("wait: 18446744073709551617"), "4:13", "a whole number"),
    (cyclic("wait: 0x10"), "4:13", "a whole number"),
    (cyclic("wait: 1,000"), "4:13", "without commas"),
    (cyclic("active: 0"), "4:15", "nothing would ever be saved"),
    (cyclic("{wait: 0, warmup: 0, active: 0, repeat: 0}"), "4:36", "nothing would ever be saved"),
    (cyclic("{wait: 9223372036854775807}"), "3:5", "more than 64 bits"),
    (cyclic("active:"), "4:7", "give a value"),
    (cyclic("{active:4}"), "4:8", "with a colon and a space"),
    (cyclic("per: runs"), "4:12", "did you mean 'run'?"),
    (cyclic("active: !!python/name:os.system x"), "4:15", "is not supported"),
    ("profiler:\n  prof_schedule: {cylic: {}}\n", "2:19", "did you mean 'cyclic'?"),
    ("profiler:\n  prof_schedule: {json: {}}\n", "2:19", "is a trace handler, and a schedule"),
    ("profiler:\n  prof_schedule: {cyclic: {}, always: {}}\n", "2:3", "a schedule is one name"),
    ("profiler:\n  prof_schedule: steps\n", "2:18", "needs 'at'"),
    ("profiler:\n  prof_schedule: {steps: {at: [9-3]}}\n", "2:31", "rising range"),
    ("profiler:\n  prof_trace_handlers:\n  - json:\n    folder: a\n", "3:5", "indent the options"),
    (handler("filename: '{bacth}.json'"), "4:19", "did you mean 'batch'?"),
    (handler("folder: '{epoch}'"), "4:17", "no placeholder {epoch} here"),
    (handler("filename: '{batch:s}'"), "4:19", "cannot format"),
    (handler("filename: 'a{batch'"), "4:19", "no partner"),
    (handler("filename: ../a.json"), "4:19", "inside 'folder'"),
    (handler("folder: {run_name}"), "4:17", "in quotes"),
    (handler("folder: {run_name}/traces"), "4:27", "in quotes"),
    (handler("queue_size: 64 apples"), "4:21", "such as 64MiB"),
    ("profiler:\n  sys_prof_cpu: maybe\n", "2:17", "'sys_prof_cpu' must be true or false"),
    ("profiler:\n  sys_pro_cpu: true\n", "2:3", "did you mean 'sys_prof_cpu'?"),
    ("profiler:\n  torch_prof_record_shape: true\n", "2:3", "'torch_prof_record_shapes'?"),
    ("profiler:\n  schedule: {}\n  prof_schedule: always\n", "2:3", "keep one of them"),
    ("profiler: true\n", "1:11", "takes 'key: value' pairs"),
    ("run_name: ../up\n", "1:11", "inside 'output_dir'"),
    ("variables: {lr: 1}\nrun_name: ${lr}\n", "2:11", "did you mean '${variables.lr}'?"),
    ("run_name: ${oc.env:HOME}\n", "1:11", "use --set"),
    ("variables:\n  a: ${variables.a}\n", "2:6", "refers back to itself"),
    ("inherits: c.yaml\n", "1:11", "goes in a circle"),
    ("inherits: nowhere.yaml\n", "1:11", "cannot read nowhere.yaml"),
    ("experiments:\n  a: {profiler: {enbled: no}}\n", "2:18", "did you mean 'enabled'?"),
    ("run_name: a\n---\nrun_name: b\n", "3:1", "a second document"),
    ("- a\n", "1:1", "takes 'key: value' pairs"),
    ('run_name: "a\nprofiler: {}\n', "2:13", "never closed"),
    ("profiler:\n\tsys_prof_cpu: no\n", "2:", "indented with a tab"),
    ("profiler:\n\u00a0\u00a0sys_prof_cpu: no\n", "2:1", "no-break space"),
    ("run_name:\u00a0a\n\nprofiler:\n", "1:10", "no-break space"),
    ("```yaml\nprofiler:\n```\n", "1:1", "belong to Markdown"),
    ("run_name: \u201cfirst\u201d\n", "1:11", "curly quotes"),
    ("run_name: caf\u00e9\n".encode("latin-1"), "1:11", "save the file as UTF-8"),
    ("variables: &a {b: *a}\n", "1:19", "contains it"),
    (ALIAS_BOMB, "", "too large"),
    (REFERENCE_BOMB, "", "too large"),
    ("variables: {a: " + "[" * 5000, "1:", "levels deep"),
]


@pytest.mark.parametrize(("config", "place", "advice"), CASES, ids=[case[2] for case in CASES])
def test_is_refused(box, config, place, advice):
    error = box.errors(config)
    assert error.startswith(f"c.yaml:{place}")
    assert advice in error.splitlines()[0]


def test_all_errors_come_together_in_the_files_order_and_before_training(box):
    config = "if_exist: resume\n" + cyclic("active: x") + "  prof_trace_handlers: [jsn]\nseeds: 1\n"
    box.write("c.yaml", config)
    result = box.run("scripted_loop", status=2, LOOPTAP_CONFIG="c.yaml")
    assert [line.split(":")[1] for line in result.stderr.splitlines()] == ["1", "5", "6", "7"]
    assert result.stdout == ""
    assert box.files(".") == ["c.yaml"]


def test_an_error_names_the_inherited_file_or_the_override_that_caused_it(box):
    box.write("base.yaml", cyclic("wait: x"))
    errors = box.errors("inherits: base.yaml", "--set", "if_exists=no", LOOPTAP_SET="profiler")
    assert "base.yaml:4:13: " in errors
    assert "--set if_exists=no: " in errors
    assert "LOOPTAP_SET profiler: expected KEY=VALUE" in errors


def test_unknown_experiment_section_and_file(box):
    assert "did you mean 'deep'?" in box.errors("experiments: {deep: {}}", "--experiment", "deap")
    assert "did you mean 'profiler'?" in box.errors("profiler: {}", "--section", "profile")
    assert "No such file" in box.run("looptap", "validate", "absent.yaml", status=2).stderr
    assert "Is a directory" in box.run("looptap", "validate", ".", status=2).stderr


def test_wrong_usage_exits_with_2(box):
    for words in ([], ["validate"], ["frobnicate"], ["schedule", "c.yaml", "--batches", "0"]):
        assert box.run("looptap", *words, status=2).stderr


def test_an_option_that_would_do_nothing_gives_a_warning(box):
    result = box.looptap("validate", "profiler:\n  torch_prof_use_gzip: true\n")
    assert "c.yaml:2:3: 'torch_prof_use_gzip' has no effect until" in result.stderr
