"""TorchScript models, hooked without an edit."""

import json

import looptap_dump
import pytest
import torch
from harness import profiler
from twins import resnet18, save_twin

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore:Converting a tensor")
SCRIPT = ["scenarios", "script"]
WATCHFUL = profiler("always") | {"debugging": {"forward_hooks": ["nan", "dump"]}}


@pytest.mark.parametrize("how", ["script", "trace"])
def test_hooks_see_what_they_see_in_the_eager_model(box, how):
    model, batches = save_twin(box, "resnet", sizes=(3, 3))
    saved = torch.jit.script(model) if how == "script" else torch.jit.trace(model, batches[0])
    saved.save(box / "model.pt")
    with looptap_dump.DumpContext(box / "python", model) as context:
        for batch in batches:
            with context.step():
                model(batch).square().sum().backward()
    box.train(WATCHFUL, program=SCRIPT)
    box.run("looptap", "diff", "r", "python", "--strict")
    assert len(box.merged().find("backward/blocks.1.conv2 (Conv2d)")) == 2


def test_training_is_bit_identical_and_the_model_saves_without_its_hooks(box):
    model, _ = save_twin(box, "resnet", sizes=[3] * 6)
    torch.jit.script(model).save(box / "model.pt")
    unhooked = box.train({"variables": {"lr": 0.01}}, program=SCRIPT).stdout
    assert len(set(unhooked.splitlines())) == 7
    assert box.train(WATCHFUL, "variables.lr=0.01", program=SCRIPT).stdout == unhooked
    first_weight = float.fromhex(unhooked.splitlines()[-1].split()[0])
    assert torch.jit.load(box / "trained.pt").stem.weight.flatten()[0].item() == first_weight


def test_an_exception_inside_the_interpreter_leaves_the_hooks_in_order(box):
    model, batches = save_twin(box, "resnet", sizes=(3, 3, 3, 3))
    torch.jit.script(model).save(box / "model.pt")
    batches[0] = torch.ones(3, 2, 6, 6)
    batches[2][0, 0, 0, 0] = torch.nan
    torch.save(batches, box / "batches.pt")
    raising = "debugging.forward_hooks.nan.raise_exception=true"
    printed = box.train(WATCHFUL, raising, program=SCRIPT).stdout
    assert printed.count("skipped a batch") == 2
    assert "step 2, data: 1 NaN in input 0 of ResNet." in printed
    steps = looptap_dump.load(box / "r/dumps")
    assert list(steps[1]) == list(steps[3])
    assert len(box.merged().find("forward/head.2 (Linear)")) == 2


def test_inspect_handles_a_scripted_resnet18(box):
    torch.jit.script(resnet18()).save(box / "m.pt")
    command = ["looptap", "inspect", "m.pt", "--input", "2x3x64x64", "--iterations=2", "--warmup=1"]
    found = json.loads(box.run(*command, "--json").stdout)
    rows = {row["path"]: row for row in found["modules"]}
    assert list(rows) == [path for path, _ in resnet18().named_modules()]
    assert rows[""]["parameters"] == 11_689_512
    assert rows[""]["outputs"] == ["float32[2, 1000]"]
    assert (rows["5.0.relu"]["calls"], rows["5.0.conv1"]["inputs"]) == (
        4,
        ["float32[2, 64, 16, 16]"],
    )
    assert sum(row["self_seconds"] for row in rows.values()) == pytest.approx(
        rows[""]["total_seconds"]
    )
    assert all(0 < row["backward_seconds"] <= found["backward_seconds"] for row in rows.values())

    table = box.run(*command, "--min-depth=1", "--max-depth=1", "--forward-only").stdout
    assert [line.split()[0] for line in table.splitlines()[1:-1]] == [str(i) for i in range(11)]
    assert "0.000 backward" in table


def test_inspect_takes_typed_inputs_and_says_what_is_wrong(box):
    torch.jit.script(torch.nn.Embedding(5, 2)).save(box / "m.pt")
    torch.save({}, box / "dict.pt")

    def inspect(file, shape, *flags, status=2):
        return box.run("looptap", "inspect", file, "--input", shape, *flags, status=status)

    assert "int64[4, 3] -> float32[4, 3, 2]" in inspect("m.pt", "4x3:int64", status=0).stdout
    assert "write a shape as" in inspect("m.pt", "4,3").stderr
    assert "must be one of" in inspect("m.pt", "4:long").stderr
    assert "no TorchScript model" in inspect("dict.pt", "4").stderr
    assert "indices" in inspect("m.pt", "4", status=1).stderr
    assert "nowhere" in inspect("m.pt", "4", "--device=nowhere", status=1).stderr
