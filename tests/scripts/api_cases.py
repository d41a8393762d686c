"""The cases of test_python_api.py, which run inside one script."""

import gc
import json
import os
import threading
import weakref
from collections import Counter

import pytest
import torch
from loops import Net, loss_of, train

EARLY = Net()
EARLY_OPTIMIZER = torch.optim.SGD(EARLY.parameters())

import looptap  # noqa: E402 - after an optimizer has been made

CONFIG = """
run_name: r
profiler: {prof_schedule: always, sys_prof_cpu: false}
experiments:
  other: {run_name: other}
"""


@pytest.fixture(autouse=True)
def _in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "c.yaml").write_text(CONFIG)


def spans(run):
    events = json.loads((run.folder / "traces/node0.json").read_text())["traceEvents"]
    return [event for event in events if event["ph"] == "X"]


def counts(run):
    return Counter(span["name"] for span in spans(run))


def metrics(run):
    lines = map(json.loads, (run.folder / "metrics.jsonl").read_text().splitlines())
    return [(line["step"], line["name"], line["value"]) for line in lines]


def test_a_model_and_an_optimizer_from_before_the_import_are_found():
    with looptap.Run("c.yaml") as run:
        train(EARLY, 3, EARLY_OPTIMIZER)
    assert counts(run)["event/batch"] == counts(run)["forward/head (Linear)"] == 3


def test_a_second_run_finds_the_same_model():
    model = Net()
    optimizer = torch.optim.SGD(model.parameters())
    for name in ("first", "second"):
        with looptap.Run("c.yaml", set=[f"run_name={name}"]) as run:
            train(model, 3, optimizer)
        assert counts(run)["forward/head (Linear)"] == 3


def test_marked_steps_epochs_counts_and_metrics():
    model, events = Net(), []
    optimizer = torch.optim.SGD(model.parameters())
    with looptap.Run("c.yaml") as run:
        run.on("epoch_end", events.append)
        run.on("metric", events.append)
        for _ in range(2):
            with run.epoch(2):
                for _ in range(2):
                    with run.step() as step:
                        train(model, 3, optimizer)
                        run.log("loss", torch.tensor(0.5, requires_grad=True))
                        step.count(48, tokens=100)
    assert (counts(run)["event/batch"], counts(run)["event/optimizer_step"]) == (4, 12)
    assert metrics(run) == [(step, "loss", 0.5) for step in range(4)]
    assert events[-1] == looptap.Event("epoch_end", 2, 4, 0, 192, 400, {})
    assert events[0].args == {"name": "loss", "value": 0.5, "step": 0}


def test_spans_as_blocks_and_decorators_on_any_thread():
    @looptap.span("fib", "math")
    def fib(n):
        """Its own text."""
        return n if n < 2 else fib(n - 1) + fib(n=n - 2)

    with looptap.Run("c.yaml") as run, run.step():
        with pytest.raises(KeyError), run.span('größe "1"'):
            raise KeyError
        worker = threading.Thread(target=fib, args=[4])
        worker.start()
        worker.join()
    assert (fib(6), fib.__doc__, counts(run)['größe "1"']) == (8, "Its own text.", 1)
    calls = [(span["cat"], span["tid"]) for span in spans(run) if span["name"] == "fib"]
    assert calls == [("math", worker.native_id)] * 9
    with pytest.raises(TypeError, match="needs a name"):
        looptap.span(fib)


def test_spans_break_no_graph():
    @looptap.span("decorated")
    def double(x):
        return 2 * x

    def function(x):
        with looptap.span("block"):
            return double(x) + 1

    with looptap.Run("c.yaml") as run, run.step():
        assert torch.compile(function, backend="eager", fullgraph=True)(torch.ones(1)) == 3
        assert torch.compile(double, backend="eager")(torch.ones(1)) == 2
    assert (counts(run)["block"], counts(run)["decorated"]) == (0, 1)


def test_watch_names_what_is_seen():
    student, teacher, scale = Net(), Net(), torch.ones(1, requires_grad=True)
    optimizer = torch.optim.SGD([scale, *student.parameters()])
    with looptap.Run("c.yaml", set=["callbacks.optimizer_monitor.batch_log_interval=1"]) as run:
        run.watch(teacher, "teacher")
        run.watch(scale, "scale")
        train(lambda x: scale * student(x) + teacher(x), 1, optimizer)
        with pytest.raises(TypeError, match="optimizers are seen without it"):
            run.watch(optimizer)
    assert counts(run)["forward/teacher.head (Linear)"] == 1
    assert not counts(run)["forward/head (Linear)"]
    assert "l2_norm/grad/scale" in {name for _, name, _ in metrics(run)}


def test_a_guards_exception_reaches_the_loop_and_another_handler_is_switched_off(capfd):
    class Enough(Exception):
        pass

    def guard(event):
        if event.batch == 2:
            raise Enough

    with looptap.Run("c.yaml") as run:
        run.on("batch_end", lambda event: 1 / 0, name="careless")
        run.on("before_backward", guard, guard=True)
        with pytest.raises(Enough):
            train(Net(), 5)
    assert len(metrics(run)) == 2
    assert capfd.readouterr().err.count("'careless' failed at batch_end of step 1") == 2


def test_a_step_that_an_exception_ends_is_marked_so():
    with looptap.Run("c.yaml") as run, pytest.raises(KeyError), run.step():
        raise KeyError
    assert [span["args"]["aborted"] for span in spans(run) if span["name"] == "event/batch"] == [
        True
    ]


def test_a_stopper_is_heard():
    stopper = "{monitor: loss, dataloader_label: train, threshold: 9, stop_on_batch: true}"
    with looptap.Run(set=[f"callbacks.threshold_stopper={stopper}"]) as run:
        assert not run.should_stop()
        train(Net(), 1)
        assert run.should_stop()
        assert looptap.should_stop()
    assert not looptap.should_stop()


def test_options_and_misuse(tmp_path, monkeypatch):
    (tmp_path / "large.yaml").write_text("tools:\n  looptap: {run_name: inner}")
    monkeypatch.setenv("LOOPTAP_CONFIG", "c.yaml")
    for name, options in {
        "r": {},
        "other": {"experiment": "other"},
        "inner": {"config": tmp_path / "large.yaml", "section": "tools.looptap"},
    }.items():
        with looptap.Run(**options) as run:
            assert (run.name, run.folder) == (name, tmp_path / name)
            with pytest.raises(looptap.Error, match="is still open"):
                looptap.Run()
    run.close()
    with pytest.raises(looptap.Error, match="has been closed"):
        run.step()
    with pytest.raises(looptap.ConfigError, match=r"profilr.*'profiler'"):
        looptap.Run("c.yaml", set=["profilr.memory=true"])


def test_a_model_that_is_dropped_is_freed():
    with looptap.Run("c.yaml", set=["profiler.memory=true", "callbacks.health={}"]):
        model = Net()
        train(model, 2)
        loss_of(model)
        references = [weakref.ref(model), weakref.ref(model.head.weight)]
        del model
        gc.collect()
        assert [each() for each in references] == [None, None]


def test_a_forked_child_writes_nothing():
    with looptap.Run("c.yaml") as run:
        train(Net(), 2)
        if (child := os.fork()) == 0:
            with run.span("child"):
                run.log("child", 1)
            run.close()
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
    assert {name for _, name, _ in metrics(run)} == {"loss"}
