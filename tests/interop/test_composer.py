"""Real Composer and looptap write the same files, holding the same steps."""

import json
import random

import pytest
import torch
from composer import Callback, Trainer
from composer.models import ComposerClassifier
from composer.profiler import JSONTraceHandler, Profiler, cyclic_schedule
from harness import profiler


class MarkEachStep(Callback):
    """Composer's own event/batch spans are missing from saving steps, so this stands in."""

    def batch_start(self, state, logger):
        state.profiler.marker("step").instant()


def composers_windows(folder, options, epochs, batches):
    samples = torch.utils.data.TensorDataset(torch.randn(batches, 2), torch.zeros(batches).long())
    trainer = Trainer(
        model=ComposerClassifier(torch.nn.Linear(2, 2), num_classes=2),
        train_dataloader=torch.utils.data.DataLoader(samples, batch_size=1),
        max_duration=f"{epochs}ep",
        device="cpu",
        progress_bar=False,
        callbacks=[MarkEachStep()],
        profiler=Profiler(
            schedule=cyclic_schedule(**options),
            trace_handlers=[JSONTraceHandler(folder=str(folder))],
            sys_prof_cpu=False,
            torch_prof_profile_memory=False,
            torch_prof_with_flops=False,
        ),
    )
    trainer.fit()
    trainer.close()
    return {
        path.name: [e["args"]["batch"] for e in json.loads(path.read_text()) if e["name"] == "step"]
        for path in folder.glob("ep*.json")
    }


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(20))
def test_a_random_schedule(box, seed):
    pick = random.Random(seed)
    options = {key: pick.randint(0, 3) for key in ("skip_first", "wait", "warmup", "repeat")}
    options["active"] = pick.randint(1, 4)
    epochs, batches = pick.randint(1, 3), pick.randint(10, 20)
    theirs = composers_windows(box / "composer", options, epochs, batches)
    box.train(profiler({"cyclic": options}, epochs=epochs, batches=batches))

    # The documented difference: warm-up steps that end an epoch leak into Composer's next file.
    for name, steps in theirs.items():
        theirs[name] = [step for step in steps if name.startswith(f"ep{step // batches}-")]
    assert box.windows() == theirs
    assert theirs


@pytest.mark.filterwarnings("ignore")
def test_merge_reads_composers_traces(box):
    theirs = composers_windows(box / "composer", {"active": 2, "repeat": 2}, 1, 10)
    box.run("looptap", "merge", *(box / "composer" / name for name in theirs), "-o", "all.json")
    merged = json.loads((box / "all.json").read_text())
    base = merged["baseTimeNanoseconds"] // 1000
    originals = [e for name in theirs for e in json.loads((box / "composer" / name).read_text())]
    assert len(merged["traceEvents"]) == len(originals)
    times = [
        [e["ts"] for e in events if e["name"] == "step"]
        for events in (merged["traceEvents"], originals)
    ]
    assert sorted(base + time for time in times[0]) == sorted(times[1]) != []
