"""Real training."""

import gzip
import os
import pty
import re
import subprocess

import pytest
from harness import DEMO, EXAMPLE_PLUGINS, ROOT, begin_ns, end_ns


def accuracies(result):
    return [float(percent) for percent in re.findall(r"accuracy ([\d.]+)%", result.stdout)]


def test_the_demo_learns_and_says_where_its_traces_are(box):
    result = box.run("fashion_mnist", DEMO, "run_name=r")
    assert accuracies(result)[-1] >= 75
    assert re.search(r"^ +12 .*  event/forward$", result.stderr, re.M)
    paths = re.findall(r"json: wrote (.*)", (box / "runs/r/log.txt").read_text())
    assert sorted(paths) == [
        str(box / "runs/r/traces" / name) for name in box.files("runs/r/traces")
    ]
    assert box.merged("runs/r").steps() == [e * 79 + s for e in range(3) for s in range(5, 10)]


def test_the_demo_with_everything_on_has_operators_inside_their_steps(box):
    box.run("fashion_mnist", DEMO, "run_name=r", "variables.epochs=2", LOOPTAP_EXPERIMENT="deep")
    trace = box.merged("runs/r")
    counts = [
        sum(
            begin_ns(step) < begin_ns(op) < end_ns(op) < end_ns(step)
            for op in trace.find("aten::conv2d")
        )
        for step in trace.find("event/batch")
    ]
    assert counts == [0, 2, 2, 2, 2] * 2
    assert len(trace.find("aten::conv2d")) == 16
    assert {event["cat"] for event in trace.of_phase("C")} >= {"cpu", "memory", "disk", "net"}


def test_the_demo_reads_other_idx_files_and_stops_when_asked(box):
    for packed in (ROOT / "examples/fashion_mnist/data").glob("t10k*.gz"):
        for split in ("train", "t10k"):
            box.write(
                f"data/{packed.stem.replace('t10k', split)}", gzip.decompress(packed.read_bytes())
            )
    settings = ["variables.data_dir=data", "variables.epochs=50", "variables.lr=0"]
    stop = ["callbacks.early_stopping.patience=1", f"plugin_paths={EXAMPLE_PLUGINS}"]
    result = box.run("fashion_mnist", DEMO, *settings, *stop)
    assert re.findall(r"after (\d+) steps", result.stdout) == ["16", "32"]
    box.write("data/train-images-idx3-ubyte", "junk")
    assert "not a whole IDX file" in box.run("fashion_mnist", DEMO, *settings, status=1).stderr


def test_the_plain_loop_learns_and_its_losses_are_bit_identical_under_every_observer(box):
    alone = box.run("plain_loop").stdout
    assert float(alone.split()[-1]) < 0.01
    flags = ["--experiment", "deep", "--set", "profiler.prof_schedule=always", "--set", "seed=null"]
    assert box.run("looptap", "run", DEMO, *flags, "--", "plain_loop").stdout == alone


@pytest.mark.parametrize(("terminal", "bar"), [(True, True), (True, False), (False, True)])
def test_the_progress_bar_is_drawn_only_on_a_terminal(box, terminal, bar):
    reader, writer = pty.openpty() if terminal else os.pipe()
    config = box.write("c.yaml", f"variables: {{bar: {bar}}}")
    command = ["looptap", "run", config, "--", "torch_tests", "--no-skip", "-tc=child: fit"]
    subprocess.run(command, env=box.env, stderr=writer, check=True)
    os.write(writer, b"end")
    drawn = b""
    while not drawn.endswith(b"end"):
        drawn += os.read(reader, 4096)
    assert bool(re.search(rb"epoch 0  \[#+\.+\] 1/4  loss", drawn)) == (terminal and bar)
