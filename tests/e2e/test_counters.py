"""System counters agree with a load that the test makes."""

import os
from pathlib import Path

import pytest
from harness import BUILD, profiler

MIB = 2**20
ONE_STEP = {"steps": {"at": 0}}


def categories(trace):
    return {event["cat"] for event in trace.of_phase("C")} - {"metric", "gpu"}


@pytest.mark.parametrize("flag", ["cpu", "memory", "disk", "net"])
def test_each_flag_gives_its_own_counters_even_in_a_short_window(box, flag):
    box.train(profiler(ONE_STEP, batches=1, sleep_ms=20), f"profiler.sys_prof_{flag}=true")
    assert categories(box.merged()) == {flag}


def test_sys_prof_enabled_wins_over_the_flags(box):
    box.train(profiler(), "profiler.sys_prof_net=true", "profiler.sys_prof_enabled=false")
    assert categories(box.merged()) == set()


def test_counters_follow_a_known_load(box):
    config = profiler("always", batches=3, sleep_ms=200, special_step=1, special="load")
    flags = [f"profiler.sys_prof_{flag}=true" for flag in ("cpu", "memory", "disk", "net")]
    box.train(config, *flags, "profiler.sys_prof_stats_thread_interval_seconds=0.05")
    trace = box.merged()

    def growth(counter, name):
        values = trace.series(counter, name)
        return values[-1] - values[0]

    assert 250 < growth("process/memory", "rss_gb") * 1024 < 275
    assert 32 <= growth("process/io", "write_bytes") / MIB < 33
    assert 16 <= growth("network/lo/kb_sent", "kb_sent") / 1024 < 64
    assert 16 <= growth("network/lo/kb_recv", "kb_recv") / 1024 < 64
    use = trace.series("process/cpu", "cpu_percent")
    assert min(use) < 15 < max(use)
    assert all(0 <= percent <= 100 for percent in trace.series("cpu", "cpu_percent"))
    memory = trace.find("memory/virtual", "C")[0]["args"]
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    assert memory["used_gb"] + memory["available_gb"] == pytest.approx(total, rel=0.01)

    device = os.stat(box.folder).st_dev
    disk = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}")
    if disk.exists():  # it does not on tmpfs or overlayfs
        assert growth(f"disk/{disk.resolve().name}/write_bytes", "write_bytes") >= 32 * MIB


def test_the_interval_sets_how_often_it_samples(box):
    for interval in (0.01, 100):
        box.train(
            profiler(ONE_STEP, batches=1, sleep_ms=500),
            f"run_name=r{interval}",
            "profiler.sys_prof_memory=true",
            f"profiler.sys_prof_stats_thread_interval_seconds={interval}",
        )
    assert len(box.merged("r100").find("memory/swap", "C")) == 2  # the window's two edges
    assert len(box.merged("r0.01").find("memory/swap", "C")) > 5


@pytest.mark.parametrize("gpu", ["null", "true", "false"])
def test_gpus_through_a_stand_in_for_nvml(box, gpu):
    settings = ["profiler.sys_prof_cpu=true", f"profiler.sys_prof_gpu={gpu}"]
    box.train(profiler(), *settings, LD_LIBRARY_PATH=BUILD / "tests/nvml")
    found = {e["name"]: e["args"] for e in box.merged().of_phase("C") if e["cat"] == "gpu"}
    expected = {
        "gpu/0/utilization": {"gpu_percent": 73},
        "gpu/0/memory": {"used_gb": 10, "free_gb": 70},
        "gpu/1/memory": {"used_gb": 11, "free_gb": 69},
    }
    assert found == ({} if gpu == "false" else expected)


@pytest.mark.skipif(Path("/dev/nvidiactl").exists(), reason="this machine has a GPU")
def test_asking_for_a_gpu_that_is_not_there_gives_a_warning(box):
    assert "no GPU counters" in box.train(profiler(), "profiler.sys_prof_gpu=true").stderr
    assert "GPU" not in box.train(profiler(), "run_name=s", "profiler.sys_prof_cpu=true").stderr
