"""check.py BUILD DEVICE: the GPU checks and step benchmarks. It needs nothing but PyTorch."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

BUILD, DEVICE = Path(sys.argv[1]), sys.argv[2]
LOOPTAP = BUILD / "looptap/bin/looptap"
IS_REAL = DEVICE.startswith("cuda")
PROFILE = "profiler: {prof_schedule: {cyclic: {skip_first: 3, warmup: 1, active: 8}}}"
NAN = "debugging: {forward_hooks: [nan: {raise_exception: true, save_replay: true}]}\n"


def train(*options, config=None, linked=False, flags=(), device=DEVICE, status=0):
    """Under `config`, or with "" the built-in one, or with None on its own."""
    command = [BUILD / "programs" / ("linked_" * linked + "device_train"), device, *options]
    if config is not None:
        Path("c.yaml").write_text(config)
        settings = ("output_dir=.", "run_name=r", "if_exists=resume", *flags)
        overrides = [word for setting in settings for word in ("--set", setting)]
        command = [LOOPTAP, "run", *["c.yaml"] * bool(config), *overrides, "--", *command]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == status, result.stderr[-2000:]
    return json.loads(result.stdout or "{}")


def report():
    facts = json.loads(
        subprocess.check_output([LOOPTAP, "report", "r", "--json"], stderr=subprocess.DEVNULL)
    )
    return facts | {"findings": {finding["kind"]: finding for finding in facts["findings"]}}


def size_for_20_ms(device):
    width = 4096 if device.startswith("cuda") else 512
    ms = train(f"width={width}", "batch=1024", "steps=25", "warmup=5", device=device)["ms"]
    return width, round(1024 * 20 / ms)


SIZE = "width={} batch={}".format(*size_for_20_ms(DEVICE)).split() if IS_REAL else []


def check_a_busy_device_is_named():
    for linked in (False, True):
        train(*SIZE, config=PROFILE, linked=linked, flags=["if_exists=overwrite"])
        assert report()["findings"]["device_bound"]["module"] == "2", report()
    return f"busy {report()['device']['busy']:.0%}"


def check_a_slow_loader_leaves_it_idle():
    train(*SIZE, "steps=13", "data_ms=100", config=PROFILE)
    assert report()["findings"]["device_idle"]["waits_for"] == "data", report()
    return "the host waits at " + report()["findings"]["device_idle"]["lines"][0]


def check_losses_are_unchanged_and_logged():
    losses = train(*SIZE)["losses"]
    assert train(*SIZE, config=NAN + "profiler: {prof_schedule: always}")["losses"] == losses
    logged = [
        json.loads(line)["value"] for line in Path("r/metrics.jsonl").read_text().splitlines()
    ]
    assert logged == [float(loss) for loss in losses]


def check_module_times_agree_with_the_kernels():
    train(*SIZE, config=PROFILE, flags=["profiler.torch_prof_enabled=true"])
    events = json.loads(Path("r/traces/node0.json").read_text())["traceEvents"]
    ours = [event["dur"] for event in events if event["name"] == "device/forward/2 (Linear)"]
    if IS_REAL:
        # The layer's forward product is the first long kernel of each step.
        kernels = sorted((e["ts"], e["dur"]) for e in events if e.get("cat") == "kernel")
        long = [duration for _, duration in kernels if duration > 0.5 * min(ours)]
        assert len(long) == 3 * 8, f"{len(long)} long kernels, and 8 steps have 24"
        expected = statistics.median(long[::3])
    else:
        expected = 2 * 64 * 96 * 96 / 100 + 20
    ratio = statistics.median(ours) / expected
    assert abs(ratio - 1) <= 0.1, ratio
    return f"ratio {ratio:.3f}"


def check_a_nan_keeps_the_last_good_checkpoint():
    config = NAN + "callbacks: [checkpoint: {every: 5}]"
    train(*SIZE, "steps=15", "nan_update=9", config=config, linked=True, status=1)
    assert [path.name for path in Path("r").glob("checkpoint*")] == ["checkpoint_5.pt"]
    resumed = train(*SIZE, "steps=15", config=config, linked=True)
    assert resumed["losses"] == train(*SIZE, "steps=15")["losses"][5:]


def check_a_failing_backward_pass_is_saved():
    train(*SIZE, "plain_backward=1", "nan_backward=9", config=NAN, linked=True, status=1)
    assert torch.load("r/replay_9.pt", weights_only=True)["inputs"]


def check_the_trainer():
    train("trainer=1", "steps=20", config=PROFILE, linked=True)
    assert len(Path("r/metrics.jsonl").read_text().splitlines()) == 20


def python_step_ms(width, batch, device, profiler):
    nn = torch.nn
    layers = [
        nn.Linear(8, width),
        nn.ReLU(),
        nn.Linear(width, width),
        nn.ReLU(),
        nn.Linear(width, 1),
    ]
    model = nn.Sequential(*layers).to(device)
    optimizer = torch.optim.SGD(model.parameters(), 0.001)
    inputs = torch.randn(batch, 8)
    times = []
    with profiler:
        for _ in range(40):
            start = time.perf_counter()
            optimizer.zero_grad()
            loss = nn.functional.mse_loss(model(inputs.to(device)), inputs.sum(1, True).to(device))
            loss.backward()
            optimizer.step()
            loss.item()
            times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def benchmark():
    """The cases take turns, and each figure is the median of the rounds' ratios."""
    device = DEVICE if IS_REAL else "cpu"
    torch.set_num_threads(1)
    width, batch = size_for_20_ms(device)
    # The warm-up outlasts the built-in config's window, which comes once in ten minutes.
    options = [f"width={width}", f"batch={batch}", "warmup=20", f"steps={200 if IS_REAL else 40}"]
    configs = {
        "the built-in config (target: 1.02)": "",
        "every step to JSON, with modules": "profiler: {prof_schedule: always}",
        "nan": "debugging: {forward_hooks: [nan]}",
    }
    ratios = {name: [] for name in [*configs, "torch.profiler, on the Python loop"]}
    for _ in range(5):
        alone = train(*options, device=device)["ms"]
        for name, config in configs.items():
            run = train(*options, config=config, flags=["if_exists=overwrite"], device=device)
            ratios[name].append(run["ms"] / alone)
        profiled = python_step_ms(width, batch, device, torch.profiler.profile())
        ratios["torch.profiler, on the Python loop"].append(
            profiled / python_step_ms(width, batch, device, torch.enable_grad())
        )
    print(f"\nA step of {alone:.1f} ms on {device}, in wall time:")
    for name, each in ratios.items():
        print(f"  {statistics.median(each):.3f}  {name}")


def main():
    print(f"On {torch.cuda.get_device_name() if IS_REAL else 'the stand-in, as there is no GPU'}:")
    failures = 0
    for job in [value for name, value in globals().items() if name.startswith("check_")]:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            name = job.__name__.removeprefix("check_").replace("_", " ")
            try:
                print(f"  ok      {name}", *filter(None, [job()]), sep=": ")
            except (AssertionError, LookupError, OSError) as error:
                failures += 1
                print(f"  FAILED  {name}: {error!r}")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        benchmark()
    return 1 if failures else 0


sys.exit(main())
