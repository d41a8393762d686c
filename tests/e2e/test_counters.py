"""System counters agree with a load that the test makes."""

import os
import re
from pathlib import Path

import pytest
from harness import BUILD, UNTIL_STOPPED, Trace, profiler, wait_for

MIB = 2**20
ONE_STEP = {"steps": {"at": 0}}


def categories(trace):
    return {event["cat"] for event in trace.of_phase("C")} - {"metric", "gpu"}


@pytest.mark.parametrize("flag", ["cpu", "memory", "disk", "net"])
def test_each_flag_gives_its_own_counters_even_in_a_short_window(box, flag):
    box.train(profiler(ONE_STEP, batches=1), f"profiler.sys_prof_{flag}=true")
    assert categories(box.merged()) == {flag}


def test_sys_prof_enabled_wins_over_the_flags(box):
    box.train(profiler(), "profiler.sys_prof_net=true", "profiler.sys_prof_enabled=false")
    assert categories(box.merged()) == set()


def loopback_bytes():
    return int(re.search(r"lo:\s*(\d+)", Path("/proc/net/dev").read_text())[1])


def test_counters_follow_a_known_load(box):
    """The last sample is taken after the window has closed, so it has the whole load in it."""
    device = os.stat(box.folder).st_dev
    disk = Path(
        f"/sys/dev/block/{os.major(device)}:{os.minor(device)}"
    )  # not on tmpfs or overlayfs
    disk_before = disk.exists() and int((disk / "stat").read_text().split()[6]) * 512
    loopback_before = loopback_bytes()
    config = profiler("always", batches=3, special_step=1, special="load")
    flags = [f"profiler.sys_prof_{flag}=true" for flag in ("cpu", "memory", "disk", "net")]
    box.train(config, *flags, "profiler.sys_prof_stats_thread_interval_seconds=0.05")
    trace = box.merged()

    assert 256 < trace.series("process/memory", "rss_gb")[-1] * 1024 < 300
    assert 32 <= trace.series("process/io", "write_bytes")[-1] / MIB < 33
    for way in ("kb_sent", "kb_recv"):
        seen = trace.series(f"network/lo/{way}", way)[-1] * 1024
        assert loopback_before + 16 * MIB <= seen <= loopback_bytes()
    assert max(trace.series("process/cpu", "cpu_percent")) > 0
    assert all(0 <= percent <= 100 for percent in trace.series("cpu", "cpu_percent"))
    memory = trace.find("memory/virtual", "C")[0]["args"]
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    assert memory["used_gb"] + memory["available_gb"] == pytest.approx(total, rel=0.01)
    if disk.exists():
        written = trace.series(f"disk/{disk.resolve().name}/write_bytes", "write_bytes")
        assert written[-1] >= disk_before + 32 * MIB


def test_the_interval_sets_how_often_it_samples(box):
    def sampling_every(interval):
        config = profiler({"always": {"save_every": 100}}, **UNTIL_STOPPED)
        config["profiler"] |= {
            "sys_prof_memory": True,
            "sys_prof_stats_thread_interval_seconds": interval,
        }
        return config

    def samples(run):
        return [len(Trace(p).find("memory/swap", "C")) for p in (box / run).glob("traces/ep*")]

    with box.start(sampling_every(0.01)):
        wait_for(lambda: max(samples("r"), default=0) > 5)
    box.train(sampling_every(86400), "run_name=rarely", "variables.batches=200")
    assert samples("rarely") == [2, 2]  # each window's two edges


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
