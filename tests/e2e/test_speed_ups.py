"""The built-in speed-ups in unmodified programs, and the findings that point to them."""

import json
import sys

import pytest
from harness import json_lines

pytestmark = pytest.mark.unsanitized

OPTIMIZERS = """
import sys, torch
from torch.optim import SGD, Adam, AdamW

ADAM = {"betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.2}
FUSED = [(kind, ADAM | more) for kind in (Adam, AdamW) for more in
         ({}, {"amsgrad": True}, {"maximize": True}, {"foreach": True})]
FUSED += [(SGD, {"weight_decay": 0.1} | more) for more in
          ({}, {"momentum": 0.9, "dampening": 0.3}, {"momentum": 0.9, "nesterov": True},
           {"maximize": True})]
LEFT = [(Adam, {"lr": torch.tensor(0.1)}), (Adam, {"type": torch.cfloat}), (SGD, {"sparse": True})]

def train(kind, options):
    torch.manual_seed(0)
    options = {"lr": 0.05} | options
    table = torch.nn.Embedding(37, 3, sparse=options.pop("sparse", False))
    late = torch.randn(19, dtype=options.pop("type", None), requires_grad=True)
    optimizer = kind([table.weight, late], **options)
    with torch.profiler.profile() as profile:
        for step in range(9):
            optimizer.zero_grad()
            loss = table(torch.arange(30)).sin().sum()
            (loss + late.abs().square().sum() if step > 3 or late.is_complex() else loss).backward()
            optimizer.step()
    fused = sum(event.name.startswith("aten::_fused_") for event in profile.events())
    return fused, [table.weight, late], optimizer.state_dict()

torch.save([[train(*each) for each in some] for some in (FUSED, LEFT)], sys.argv[1])
"""
COMPARE = """
import torch
(fused, left), (plain, plain_left) = torch.load("fused.pt"), torch.load("plain.pt")
assert min(each[0] for each in fused) >= 7, [each[0] for each in fused]
assert {each[0] for each in left + plain + plain_left} == {0}
for ours, theirs in zip(fused + left, plain + plain_left, strict=True):
    torch.testing.assert_close(ours[1], theirs[1])
    torch.testing.assert_close(ours[2]["state"], theirs[2]["state"])
    assert ours[2]["param_groups"] == theirs[2]["param_groups"]
"""


def test_a_scripts_fused_updates_are_its_optimizers_own_and_so_is_the_state(box):
    script = sys.executable, box.write("train.py", OPTIMIZERS)
    box.train({"callbacks": ["fused_optimizer"]}, program=(*script, "fused.pt"))
    box.run(*script, "plain.pt")
    box.run(sys.executable, "-c", COMPARE)


def test_the_checkup_holds_under_speed_ups_and_says_which_had_no_effect(box):
    names = "heap", "channels_last", "fused_optimizer", "flush_denormals", "tf32"
    config = {"inherits": "checkup", "output_dir": ".", "callbacks": {name: {} for name in names}}
    alone = box.run("unmodified", "cnn").stdout.split()[:10]
    result = box.train(config, program=("unmodified", "cnn"))
    losses = list(map(float, result.stdout.split()[:10]))
    assert losses == pytest.approx(list(map(float, alone)), 1e-3)
    assert (
        "Speed-ups that were on: channels_last, flush_denormals, fused_optimizer, heap, "
        "tf32 (to no effect: the program trains on the CPU)."
    ) in " ".join(result.stderr.split())
    assert [it for it in box.findings() if it["severity"] != "note"] == []


def test_a_dry_run_changes_nothing_and_says_what_applies(box):
    names = "heap", "channels_last", "fused_optimizer", "autocast", "cudnn_benchmark"
    config = {"callbacks": {name: {"dry_run": True} for name in names}}
    output = box.train(config, program=("unmodified", "gan")).stdout
    assert output == box.run("unmodified", "gan").stdout
    assert {it["name"]: it.get("obstacle") for it in json_lines(box / "r/candidates.jsonl")} == {
        "heap": None,
        "channels_last": "the program makes no 2-D convolution",
        "fused_optimizer": None,
        "autocast": None,
        "cudnn_benchmark": "the program trains on the CPU",
    }


WASTEFUL = """
import resource, time, torch
model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Linear(8, 1))
model[0].weight.register_hook(lambda gradient: gradient * 1e-20 * 1e-20)
optimizer = torch.optim.Adam(model.parameters())
faults, end = [], time.monotonic() + 3
while time.monotonic() < end or len(faults) < 30:
    optimizer.zero_grad()
    model(torch.ones(10_000_000)[:8]).backward()
    optimizer.step()
    faults.append(resource.getrusage(resource.RUSAGE_THREAD).ru_minflt)
print((faults[-1] - faults[-11]) / 10)
"""


@pytest.mark.endurance
def test_the_report_points_to_tune_until_the_cause_is_gone(box):
    def run(*names):
        config = {"inherits": "checkup", "callbacks": {name: {} for name in names}}
        program = sys.executable, box.write("train.py", WASTEFUL)
        output = box.train(config, "output_dir=.", "if_exists=overwrite", program=program).stdout
        return float(output), [it["text"] for it in box.findings() if "tune" in it["advice"]]

    faults, texts = run()
    assert "the gradient of `0.weight` is denormal in 8 of its 8 rows" in texts
    # A busy machine lowers the share that was measured, so the rule gets one that is known.
    health = json.loads((box / "r/health.json").read_text())
    assert health["cpu"]["page_faults"] > 10 * faults > 0 < health["cpu"]["kernel_seconds"]
    health["cpu"] |= {"seconds": 3, "kernel_seconds": 1.5, "page_faults": 10**6, "busy_threads": 1}
    box.write("r/health.json", json.dumps(health))
    assert any("50% of the time goes to the kernel" in it["text"] for it in box.findings())

    fewer, texts = run("heap", "flush_denormals", "fused_optimizer")
    assert (fewer < faults / 2, texts) == (True, [])
