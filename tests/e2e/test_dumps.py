"""Dumps, read by NumPy and set against PyTorch's own hooks."""

import json
import re

import looptap_dump
import numpy as np
import pytest
import torch
from harness import ROOT
from twins import TWINS, hooked_by_pytorch, save_twin

pytestmark = pytest.mark.filterwarnings("ignore:Full backward hook")


def dump(box, *settings, variables=None, status=0, **options):
    config = {"debugging": {"forward_hooks": [{"dump": options}]}, "variables": variables or {}}
    return box.train(config, *settings, program=["scenarios", "twin"], status=status)


def manifest(file):
    return json.loads(bytes(np.load(file, allow_pickle=False)["__manifest__"]))


@pytest.mark.parametrize("name", TWINS)
def test_a_dump_equals_pytorchs_own_hooks_forward_and_backward(box, name):
    # PyTorch's backward hooks refuse in-place modules; the C++ twin has them.
    model, (batch,) = save_twin(box, name, inplace=False)
    theirs = hooked_by_pytorch(model, batch)
    dump(box, variables={"model": name})
    (ours,) = looptap_dump.load(box / "r/dumps").values()

    for key in [key for key in theirs if key.endswith("self_attn.bwd.0")]:
        # One tensor is query, key and value, and the first place gets the whole share.
        theirs[key] = theirs[key] + theirs.pop(key[:-1] + "1") + theirs.pop(key[:-1] + "2")
    # C++ also returns the attention's weights, and PyTorch's hooks miss tensors inside a tuple.
    extra = {key for key in ours if re.search(r"self_attn\.fwd\.1|lstm\.call1\.bwd\.1\.", key)}
    assert set(ours) - extra == set(theirs)
    assert sum(bool(re.search(r"bwd\.\d$", key)) for key in theirs) >= 3
    for key, expected in theirs.items():
        np.testing.assert_allclose(ours[key], expected, rtol=1e-4, atol=2e-5, err_msg=key)
        assert np.any(ours[key]), key


@pytest.mark.parametrize("name", TWINS)
def test_the_python_module_writes_the_same_dump(box, name):
    model, batches = save_twin(box, name, sizes=(3, 3, 2))
    with looptap_dump.DumpContext(box / "python", model, buffer_steps=2) as context:
        for batch in batches:
            with context.step():
                model(batch).square().sum().backward()
    assert box.files("python") == ["dumps_0.npz", "dumps_1.npz"]
    dump(box, variables={"model": name})
    result = json.loads(box.run("looptap", "diff", "r", "python", "--atol=5e-5", "--json").stdout)
    assert result["compared"] > 50
    assert result["only_in_b"] == {"keys": [], "steps": []}
    assert all(key.endswith("self_attn.fwd.1") for key in result["only_in_a"]["keys"])


def test_buffer_steps_counts_steps_and_a_short_batch_gets_an_array_of_its_own(box):
    save_twin(box, "resnet", sizes=(3, 3, 2, 3, 3, 3, 3))
    dump(box, buffer_steps=3, module_filter="head.2", variables={"evaluate": True})
    assert box.files("r/dumps") == ["dumps_0.npz", "dumps_1.npz", "dumps_2.npz"]
    first = np.load(box / "r/dumps/dumps_0.npz", allow_pickle=False)
    assert first["head.2.fwd"].shape == (2, 3, 3)
    assert first["head.2.fwd@1"].shape == (1, 2, 3)
    assert first["head.2.bwd.weight"].shape == (3, 3, 4)
    assert manifest(box / "r/dumps/dumps_0.npz")["arrays"]["head.2.fwd@1"]["steps"] == [2]
    last = manifest(box / "r/dumps/dumps_2.npz")["arrays"]
    assert (last["head.2.fwd"]["steps"], last["eval/head.2.fwd"]["steps"]) == ([6], [0])


def test_a_schedule_picks_the_steps_and_each_window_is_a_file(box):
    save_twin(box, "resnet", sizes=[2] * 7)
    schedule = {"cyclic": {"wait": 1, "warmup": 0, "active": 2, "repeat": 0}}
    dump(box, schedule=schedule, outdir="elsewhere", variables={"evaluate": True})
    steps = [manifest(box / "elsewhere" / name)["arrays"] for name in box.files("elsewhere")]
    assert [arrays["ResNet.fwd"]["steps"] for arrays in steps] == [[1, 2], [4, 5]]


def test_the_memory_cap_splits_files_and_loses_nothing(box):
    save_twin(box, "resnet", sizes=(3, 3))
    dump(box, outdir="whole")
    dump(box, outdir="capped", max_memory="8KiB", buffer_steps=100)
    assert len(box.files("capped")) > 10
    assert max(np.load(box / "capped" / n)["__manifest__"].size for n in box.files("capped")) < 2000
    box.run("looptap", "diff", "whole", "capped", "--strict", "--rtol=0", "--atol=0")


def test_bfloat16_is_widened_exactly_and_its_type_is_recorded(box):
    model, (batch,) = save_twin(box, "resnet")
    torch.save([batch.bfloat16()], box / "batches.pt")
    dump(box, variables={"bfloat16": True})
    expected = model.bfloat16().stem(batch.bfloat16()).float().detach().numpy()
    assert np.array_equal(np.load(box / "r/dumps/dumps_0.npz")["stem.fwd"][0], expected)
    assert manifest(box / "r/dumps/dumps_0.npz")["arrays"]["stem.fwd"]["dtype"] == "bfloat16"


def test_an_earlier_runs_dumps(box):
    save_twin(box, "resnet", sizes=(2, 2))
    dump(box, buffer_steps=1)
    assert "dumps_0.npz is from an earlier run" in dump(box, status=2).stderr
    dump(box, "if_exists=resume")
    assert len(box.files("r/dumps")) == 3
    dump(box, overwrite=True)
    assert box.files("r/dumps") == ["dumps_0.npz"]


@pytest.mark.parametrize(
    ("patterns", "modules"),
    [
        ("head.*", {"head.0", "head.1", "head.2"}),
        (["type:Conv*", "!blocks.0.*"], {"stem", "blocks.1.conv1", "blocks.1.conv2"}),
        (["!blocks.*", "!head.*", "!type:ResNet"], {"stem", "blocks", "head"}),
    ],
)
def test_module_filters(box, patterns, modules):
    save_twin(box, "resnet")
    dump(box, module_filter=patterns)
    keys = looptap_dump.load(box / "r/dumps")[0]
    assert {key.removesuffix(".fwd") for key in keys if key.endswith(".fwd")} == modules


@pytest.mark.parametrize(
    ("patterns", "message"),
    [
        ("blokcs.*", "'blokcs.*' matches no module; did you mean 'blocks'?"),
        ("Linear", "for a type, write 'type:Linear'"),
        (["stem", "!nothing"], "'!nothing' matches no module"),
        (["stem", "!type:Conv2d"], "its exclusions leave no module"),
    ],
)
def test_a_filter_that_matches_nothing_is_refused_before_the_first_step(box, patterns, message):
    save_twin(box, "resnet")
    error = dump(box, module_filter=patterns, status=2).stderr
    assert re.search(r"c.yaml:1:\d+: 'module_filter' of callback 'dump': ", error)
    assert message in error
    assert not (box / "r/steps.jsonl").exists()


def test_a_program_without_libtorch_is_told_so(box):
    for block in ({"forward_hooks": ["nan"]}, {"enable_determinism": True}):
        assert "it needs LibTorch" in box.train({"debugging": block}, status=2).stderr
    box.train({"debugging": {"forward_hooks": ["nan"], "enabled": False}})


def test_the_example_finds_the_slip_in_the_port(box):
    box.run("python", ROOT / "examples/port/original.py", "out")
    box.run("port", "out")
    found = box.run("looptap", "diff", "out/cpp", "out/python", status=1).stdout
    assert found.startswith("The first module to diverge is 1.activation, going forward in step 0.")
    box.run("port", "out", "mended")
    box.run("looptap", "diff", "out/cpp", "out/python", "--strict")
