"""`import looptap`, and how `looptap run` enters a script."""

import sys

import pytest
from harness import json_lines, profiler
from scripts import SCRIPTS, logged_losses, observed, python

pytestmark = pytest.mark.unsanitized


def test_the_api(box):
    """The cases share a process, since importing torch takes longer than all of them."""
    box.run(sys.executable, "-m", "pytest", "-q", "-c", "/dev/null", "--rootdir", ".",
            "--basetemp", "cases", SCRIPTS / "api_cases.py")  # fmt: skip


ANNOTATED = """
import looptap, torch

@looptap.span("prepare")
def prepare():
    return torch.ones(4, 2)

model = torch.nn.Linear(2, 1)
print(model.weight.tolist())
optimizer = torch.optim.SGD(model.parameters())
for step in range(5):
    model(prepare()).sum().backward()
    optimizer.step()
    looptap.log("accuracy", step / 10)
    if step == 2:
        run = looptap.Run()
"""


def test_a_scripts_spans_and_metrics_join_the_commands_run_and_its_seed_comes_first(box):
    script = [sys.executable, box.write("train.py", ANNOTATED)]
    seeded = box.train(profiler("always") | {"seed": 5}, program=script).stdout
    assert (box.merged().steps(), len(box.merged().find("prepare"))) == ([0, 1, 2, 3, 4], 4)
    logged = [line for line in json_lines(box / "r/metrics.jsonl") if line["name"] == "accuracy"]
    assert [(line["step"], line["value"]) for line in logged] == [(i, i / 10) for i in range(5)]
    assert len(logged_losses(box / "r")) == 5

    box.write("alone/train.py", "import torch; torch.manual_seed(5)" + ANNOTATED)
    box.folder /= "alone"
    assert box.run(sys.executable, "train.py").stdout == seeded
    assert len(list(box.folder.glob("runs/*/report.html"))) == 1  # from its own Run


INQUISITIVE = """
import sys
print(sys.path, sorted(sys.modules), getattr(sys.modules.get("sitecustomize"), "MINE", None))
print("looptap" in open("/proc/self/maps").read())
sys.exit(7)
"""


@pytest.mark.parametrize("has_own", [True, False])
def test_a_script_without_torch_is_untouched_and_its_sitecustomize_runs(box, has_own):
    box.write(f"site/{'sitecustomize' if has_own else 'other'}.py", "MINE = print('mine') or 1")
    command = [sys.executable, box.write("script.py", INQUISITIVE)]
    alone = box.run(*command, status=7, PYTHONPATH="site")
    under = box.run(*observed(command), status=7, PYTHONPATH="site")
    assert under.stdout.replace("'sitecustomize', ", "") == alone.stdout.replace(
        "'sitecustomize', ", ""
    )
    assert (under.stderr, "mine" in under.stdout, (box / "r").exists()) == ("", has_own, False)


def test_a_script_that_runs_no_model_is_told_so(box):
    inference = [sys.executable, "-c", "import torch; torch.nn.ReLU()(torch.ones(1))"]
    assert "since the script ran no model" in box.run(*observed(inference)).stderr
    assert not (box / "r").exists()


def test_a_script_behind_a_shell_needs_children(box):
    command = observed(["sh", "-c", '"$@"; true', "sh", *python("loops.py", "bare_tensors", 3)])
    assert "saw 3 steps" in box.run(*command[:2], "--children", *command[2:]).stderr


@pytest.mark.parametrize("options", [["-I"], ["-uE"], ["-W", "error", "-S"]])
def test_options_that_hide_a_script_are_named(box, options):
    result = box.run(*observed([sys.executable, *options, "-c", "pass"]))
    assert "leave that option out" in result.stderr
    box.run(*observed([sys.executable, "-WError", "-c", "pass", *options]))


def test_a_pattern_that_fits_no_module_ends_the_script_before_it_trains(box):
    config = {"debugging": {"forward_hooks": [{"print_forward": {"module_filter": ["haed"]}}]}}
    result = box.train(config, program=python("loops.py", "plain", 3), status=2)
    assert (result.stdout, "Traceback" in result.stderr) == ("", False)
    assert "c.yaml:1" in result.stderr
    assert "'head'" in result.stderr


def test_the_doctor_examines_a_python(box):
    assert "libtorch_cpu.so" in box.run("looptap", "doctor", sys.executable).stdout
    box.run(sys.executable, "-m", "venv", "--without-pip", "bare")
    assert "has no torch" in box.run("looptap", "doctor", "bare/bin/python", status=1).stdout
