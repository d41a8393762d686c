"""Plugins that are written in Python, for C++ programs and for scripts."""

import json
import re
import sys
import textwrap
from pathlib import Path

import pytest
from harness import EACH_STEP, UNTIL_STOPPED, json_lines, profiler, wait_for

pytestmark = pytest.mark.unsanitized

HERE = {"plugin_paths": ["."]}
LOOP = """
import torch
torch.manual_seed(0)
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for step in range(40):
    optimizer.zero_grad()
    loss = model(torch.ones(4)).square().sum()
    loss.backward()
    optimizer.step()
    print(step, loss.item())
"""


def plugin(box, name, base, body):
    imports = "import os, time\nfrom typing import Literal\nfrom looptap_plugin import *\n\n"
    text = textwrap.indent(textwrap.dedent(body), "    ")
    return box.write(f"{name}.py", f"{imports}class Mine({base}):\n{text}\n")


def handler(box, body, name="mine"):
    plugin(box, name, "TraceHandler", body)
    return HERE | profiler(EACH_STEP, [name])


@pytest.mark.parametrize("kind", ["trace_handler", "schedule", "callback", "check"])
def test_each_generated_plugin_passes_its_test(box, kind):
    box.run("looptap", "new-plugin", "my_own", "--kind", kind, "--language", "python")
    assert "passed" in box.run(sys.executable, "my_own/test_my_own.py").stdout
    box.run("ruff", "check", "--no-cache", "my_own")


def test_a_handler_gets_what_the_json_handler_writes(box):
    body = """
        def on_window(self, window):
            rows = [dict(zip(window.columns, row)) for row in zip(*window.columns.values())]
            print("printed", os.getppid())
            self.info(str(len(window)))
            text = __import__("json").dumps([rows, window.args, window.first_step])
            (self.run.folder / "rows").write_text(text)
        """
    plugin(box, "mine", "TraceHandler", body)
    result = box.train(HERE | profiler("cyclic", ["json", "mine"], batches=9))
    rows, args, first_step = json.loads((box / "r/rows").read_text())
    assert "printed" in result.stderr
    assert "printed" not in result.stdout
    assert f"mine: {len(rows)}" in result.stderr

    trace = box.merged()
    spans = [row for row in rows if row["kind"] == "span"]
    assert sorted((row["name"], row["duration_ns"]) for row in spans) == sorted(
        (span["name"], round(1000 * span["dur"])) for span in trace.of_phase("X")
    )
    steps = sorted((row["step"], row["is_warmup"]) for row in rows if row["is_step"])
    assert steps == [(step, step in trace.warmup_steps()) for step in trace.steps()]
    assert steps[0][0] == first_step
    losses = [(i, row["value"]) for i, row in enumerate(rows) if row["kind"] == "metric"]
    assert sorted(value for _, value in losses) == sorted(trace.series("loss", "value"))
    assert all(args[str(i)] == {"value": value} for i, value in losses)


def test_a_handler_in_composers_way_gets_nested_events(box):
    body = """
        _open = []
        def process_duration_event(self, name, is_start, **rest):
            self._open.append(name) if is_start else self.info(f"{name} {self._open.pop()}")
        def process_counter_event(self, name, values, **rest):
            self.info(f"{name} {sorted(values)}")
        def close(self):
            self.info(f"{len(self._open)} left")
        """
    errors = box.train(handler(box, body)).stderr
    for line in ("inner inner", "work work", "event/batch event/batch", "loss ['value']", "0 left"):
        assert f"mine: {line}\n" in errors


def test_a_file_handler_rotates_its_files_and_keeps_an_earlier_runs(box):
    plugin(box, "mine", "FileHandler", "is_binary = True\ndef write(s, w, f): f.write(b'x')")
    config = HERE | profiler(EACH_STEP, [{"mine": {"num_traces_to_keep": 2}}], batches=4, epochs=1)
    box.train(config)
    assert box.files("r/mine") == ["ba3-rank0.txt", "ba4-rank0.txt"]
    assert (box / "r/mine/ba4-rank0.txt").read_bytes() == b"x"
    assert "from an earlier run" in box.train(config, status=2).stderr


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("1 / 0", r"mine.py\", line 7, in on_window\n.*1 / 0.*switched off: ZeroDivisionError"),
        ("exit(3)", "switched off: SystemExit: 3"),
        ("os.abort()", "switched off: its Python process has crashed"),
        ("time.sleep(600)", "did not finish within close_timeout_seconds"),
    ],
)
def test_training_goes_on_after_a_handlers_fault(box, fault, words):
    config = handler(box, f"\ndef on_window(self, window): {fault}") | {"close_timeout_seconds": 2}
    result = box.train(config)
    assert result.stdout == "finished 8 steps\n"
    assert re.search(words, result.stderr, re.S), result.stderr


def test_a_handlers_process_is_no_child_and_ends_with_a_job_that_is_killed(box):
    body = """
        def on_window(self, window):
            open("pid", "w").write(f"{os.getpid()} {os.getppid()}")
            time.sleep(600)
        """
    with box.start(handler(box, body) | {"variables": UNTIL_STOPPED}) as job:
        pid, parent = wait_for(lambda: (box / "pid").exists() and (box / "pid").read_text().split())
        assert int(parent) != job.pid
    status = Path(f"/proc/{pid}/cwd")
    wait_for(lambda: not status.exists())


OPTIONS = """
    '''Has every type.'''
    needed: str
    count: int = option(3, "How many.", min=1, max=9)
    share: float | None = None
    is_on: bool = True
    mode: Literal["a", "b"] = "a"
    names: list[str] = ["x: y", "null"]
    _state: dict = {}
    def check(self):
        if self.mode == "b" and not self.is_on:
            raise OptionError("mode", "b needs is_on")
    def start(self):
        self.info(repr([self.needed, self.count, self.share, self.is_on, self.mode, self.names]))
    def on_window(self, window): ...
    """


def test_options_are_typed_checked_and_listed(box):
    def config(options):
        return f"plugin_paths: [.]\nprofiler:\n  prof_trace_handlers:\n    - mine:\n{options}"

    plugin(box, "mine", "TraceHandler", OPTIONS)
    given = config("        needed: 5\n        share: 1")
    assert "mine: ['5', 3, 1.0, True, 'a', ['x: y', 'null']]" in box.train(given).stderr
    for options, words in [
        ("{}", "c.yaml:4.*needed"),
        ("needed: x\n        count: 10", "c.yaml:6.*count"),
        ("needed: x\n        cuont: 1", "c.yaml:6.*did you mean 'count'"),
        ("needed: x\n        mode: b\n        is_on: no", "c.yaml:6.*b needs is_on"),
    ]:
        assert re.search(words, box.errors(config("        " + options)))
    listed = box.run("looptap", "plugins", "mine", "--config", "c.yaml").stdout
    assert "Has every type." in listed
    assert "count: 3\n      How many." in listed
    assert "How many." in box.run("looptap", "schema", "--config", "c.yaml").stdout


@pytest.mark.parametrize(
    ("base", "body", "words"),
    [
        ("TraceHandler", "def (", "SyntaxError"),
        ("TraceHandler", "import missing_library", r"missing_library.*mine.py:6"),
        ("TraceHandler", "pass", "needs the method `on_window`"),
        ("TraceHandler", "table: dict = {}", "its option 'table' must be"),
        ("TraceHandler", "schedule: int = 1\ndef on_window(s, w): ...", "looptap reserves"),
        ("object", "pass", "defines no plugin"),
        ("Callback", "def on_batch_end(self, state, logger): ...", "name the method 'batch_end'"),
        ("Rule", "def judge(self): ...", "is a check, and a trace handler belongs here"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(box, base, body, words):
    plugin(box, "mine", base, body)
    assert re.search(f"c.yaml:1.*{words}", box.errors(HERE | profiler(handlers=["mine"])))


def test_only_what_is_named_is_imported(box):
    for name in ("json", "train"):
        box.write(f"{name}.py", "open('ran', 'w')")
    plugin(box, "other", "TraceHandler", "open('ran', 'w')\ndef on_window(s, w): ...")
    config = handler(box, "def on_window(s, w): ...")
    config["profiler"]["prof_trace_handlers"].append("json")
    box.train(config)
    box.run("looptap", "plugins", "mine", "--config", "c.yaml")
    assert "does not import looptap_plugin" in box.errors(HERE | {"callbacks": ["train"]})
    assert "write 'mine' for" in box.errors(HERE | profiler(handlers=["mine.Mine"]))
    assert not (box / "ran").exists()
    assert "has ended without an answer" in box.errors(config, LOOPTAP_INTERPRETER="/bin/false")


@pytest.mark.parametrize("program", [["scripted_loop"], ["loops", "plain", 5]])
def test_a_cpp_program_refuses_a_callback_before_it_trains(box, program):
    plugin(box, "mine", "Callback", "def batch_end(self, state, logger): ...")
    result = box.train(HERE | {"callbacks": ["mine"]}, program=program, status=2)
    assert "needs a Python loop" in result.stderr
    assert result.stdout == ""


def test_callbacks_a_schedule_and_a_rule_serve_an_unmodified_script(box):
    body = """
        def __init__(self, factor: float = 1.0):
            self.factor = factor
        def batch_end(self, state, logger):
            rate = state.optimizers[0].param_groups[0]["lr"]
            logger.log_metrics({"scaled": self.factor * state.loss, "bad": float("nan")})
            step = state.timestamp.batch
            logger.record("sizes", bias=state.model.bias.detach(), rate=rate, at=step)
        def close(self, state, logger):
            self.info(f"{state.run_name} closed at {state.timestamp.batch}")
        """
    plugin(box, "scale", "Callback", body)
    plugin(box, "fails", "Callback", "def batch_start(self, state, logger): state.missing")
    plugin(box, "when", "Schedule", "def action(s, at): return Action(4 * (at.batch in (3, 33)))")
    body = """
        needs = ["sizes"]
        def judge(self):
            last = self.read("sizes")[-1]
            x = next(each["value"] for each in self.read("metrics") if each["name"] == "bad")
            self.report(f"rate {last['rate']}", severity="note", step=last["at"], bad=x != x)
        """
    plugin(box, "ours", "Rule", body)
    config = HERE | profiler("when") | {"callbacks": [{"scale": {"factor": 2}}, "fails"]}
    box.write("train.py", LOOP)
    result = box.train(config | {"checks": {"plugins": "ours"}}, program=["train.py"])
    assert result.stdout == box.run(sys.executable, "train.py").stdout
    losses = [float(line.split()[1]) for line in result.stdout.splitlines()]
    scaled = [it["value"] for it in json_lines(box / "r/metrics.jsonl") if it["name"] == "scaled"]
    assert scaled == [2 * loss for loss in losses]
    assert box.merged().steps() == [3, 33]
    assert "scale: r closed at 40" in result.stderr
    assert re.search(r"step 0 and was switched off: AttributeError.*fails.py:6", result.stderr)
    [found] = [each for each in box.findings() if each["kind"] == "mine"]
    assert (found["severity"], found["text"], found["step"]) == ("note", "rate 0.01", 40)
    assert found["bad"] is True


def test_a_callback_can_guard_stop_and_keep_to_full_steps(box):
    body = """
        full_steps_only = True
        def batch_end(self, state, logger):
            logger.log_metrics({"seen": 1})
            if state.timestamp.batch > 500:
                state.stop_training()
        """
    plugin(box, "stops", "Callback", body)
    plugin(box, "guards", "Callback", "guard = True\ndef batch_end(self, state, logger): 1 / 0")
    endless = "import looptap" + LOOP.replace("range(40)", "iter(looptap.should_stop, True)")
    result = box.train(HERE | {"callbacks": ["stops"]}, program=[sys.executable, "-c", endless])
    seen = [line for line in json_lines(box / "r/metrics.jsonl") if line["name"] == "seen"]
    assert 16 <= len(seen) < len(result.stdout.splitlines()) / 2
    result = box.train(
        HERE | {"callbacks": ["guards"]}, program=[sys.executable, "-c", LOOP], status=1
    )
    assert "looptap.Error" in result.stderr
    assert result.stdout == ""


def test_a_rule_that_fails_is_named_and_the_others_count(box):
    rules = """
        from looptap_plugin import Rule
        class Breaks(Rule):
            def judge(self): {}["key"]
        class CannotTell(Rule):
            '''Its summary.

            Its explanation.'''
            def judge(self): self.not_seen("too few")
        class Needy(Rule):
            needs = "nothing"
            def judge(self): self.report("never")
        """
    box.write("ours.py", textwrap.dedent(rules))
    box.train(HERE | {"checks": {"plugins": "ours"}})
    facts = json.loads(box.run("looptap", "report", "r", "--json").stdout)
    [failure] = [each for each in facts["findings"] if each["kind"] == "check_failed"]
    assert "KeyError: 'key' (at ours.py:4 in judge)" in failure["text"]
    assert (facts["not_seen"]["cannot_tell"], facts["checks"]["needy"]) == ("too few", "not_seen")
    assert (
        "Its explanation."
        in box.run("looptap", "explain", "cannot_tell", "--config", "c.yaml").stdout
    )


def test_the_usual_ways_to_start_work(box):
    box.write("train.py", "import sys; print(sys.argv[1:], sys.executable)")
    box.write("torch.py", "raise ImportError")
    output = box.run(sys.executable, "-m", "looptap", "run", "train.py", "--set", "-x").stdout
    assert output == f"['--set', '-x'] {sys.executable}\n"
    assert box.run("looptap", "run", "train.py").stdout.startswith("[]")
    assert "cannot run missing.py" in box.run("looptap", "run", "missing.py", status=2).stderr
