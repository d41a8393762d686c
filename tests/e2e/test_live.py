"""`looptap ctl` on running jobs."""

import json
import re
import signal
import subprocess

import pytest
from harness import NEVER, UNTIL_STOPPED, Trace, json_lines, profiler, wait_for

TRAINING = ["scenarios", "resumable"]


def capture(box, *arguments):
    (reply,) = json.loads(box.ctl("capture", "--json", *arguments).stdout)
    return reply["first_step"], Trace(box / reply["path"])


def change(box, *assignments):
    return json.loads(box.ctl("set", "--json", *assignments).stdout)[0]["step"]


def wait_for_step(box, step):
    wait_for(lambda: box.status()[0]["step"] > step)


@pytest.mark.unsanitized
def test_a_capture_a_new_schedule_and_a_bad_request_give_the_right_windows_and_the_same_losses(box):
    ended = {"cyclic": {"warmup": 0, "active": 2}}
    with box.start(profiler(ended, steps=10**9, until_file="stop"), TRAINING) as job:
        wait_for_step(box, 2)
        first, trace = capture(box, "--steps", 5)
        assert trace.steps() == list(range(first, first + 5))
        assert len(trace.find("forward/0 (Conv2d)")) == 5
        assert not trace.find("aten::conv2d")

        cycle = "{skip_first: 1, warmup: 0, active: 3, wait: 2, repeat: 2}"
        start = change(box, f"profiler.prof_schedule={{cyclic: {cycle}}}")
        refusal = box.ctl("set", "profiler.prof_schedule.cyclic.actve=4", status=2).stderr
        assert "'active'" in refusal
        assert "active: 3" in box.status()[0]["schedule"]
        wait_for_step(box, start + 20)
        first, trace = capture(box, "--steps", 2, "--operators")
        assert (trace.steps(), len(trace.find("aten::conv2d"))) == ([first, first + 1], 2)
        output, _ = box.stop(job)

    windows = [[0, 1], *([start + at, start + at + 1, start + at + 2] for at in (3, 8))]
    assert sorted(box.windows().values()) == windows
    untouched = profiler(NEVER, steps=int(output.split()[1]))
    assert box.train(untouched, "run_name=u", program=TRAINING).stdout == output
    losses = [[line["value"] for line in json_lines(box / run / "metrics.jsonl")] for run in "ru"]
    assert losses[0] == losses[1]


def test_status_shows_the_step_rate_metrics_schedule_and_drops(box):
    with box.start(profiler(**UNTIL_STOPPED)) as job:
        wait_for(lambda: box.status()[0]["steps_per_second"] > 0)
        text = box.ctl("status").stdout
        assert 0 < float(re.search(r"running: step \d+, epoch 0, (.*) steps/s", text)[1]) <= 500
        for line in (
            "metric    loss = 0.",
            "schedule  cyclic {",
            "plugin    json",
            "dropped   0 records",
        ):
            assert line in text
        steps = int(box.stop(job)[0].split()[1])
    assert box.ctl("status").stdout.startswith(f"ended at step {steps},")
    assert "the job has ended" in box.ctl("capture", status=1).stderr


def test_a_plugin_is_switched_on_and_off_between_steps(box):
    handlers = ["summary", {"json": {"enabled": False}}]
    with box.start(profiler({"always": {"save_every": 0}}, handlers, **UNTIL_STOPPED)) as job:
        box.status()
        on = change(box, "profiler.prof_trace_handlers.json.enabled=true")
        off = change(box, "profiler.prof_trace_handlers.json.enabled=false")
        box.stop(job)
    assert box.merged().steps() == list(range(on, off))


@pytest.mark.unsanitized
def test_a_debugging_hook_is_switched_on_while_training(box):
    hook = {"print_forward": {"enabled": False, "module_filter": ["6"], "print_shape_only": True}}
    config = {
        "debugging": {"forward_hooks": [hook]},
        "variables": {"steps": 10**9, "until_file": "stop"},
    }
    with box.start(profiler(NEVER) | config, TRAINING) as job:
        box.status()
        on = change(box, "debugging.forward_hooks.print_forward.enabled=true")
        off = change(box, "debugging.forward_hooks.print_forward.enabled=false")
        assert "".join(box.stop(job)).count("Module: Linear") == off - on > 0


def test_what_cannot_be_changed_is_refused_whole(box):
    with box.start(profiler(NEVER, **UNTIL_STOPPED)) as job:
        box.status()
        for wrong, why in {
            "output_dir=elsewhere": "cannot be changed",
            "plugin_paths=[.]": "cannot be changed",
            "profiler.prof_trace_handlers.json.folder=x": "cannot be changed",
            "profiler.prof_trace_handlers.jsn.enabled=false": "'json'",
            "profiler.prof_schedule=nosuch": "nosuch",
            "profiler.prof_schedule={cyclic: {active: 0}}": "active",
            "nonsense": "KEY=VALUE",
        }.items():
            assert why in box.ctl("set", "profiler.prof_schedule=always", wrong, status=2).stderr
        assert "no flight_recorder" in box.ctl("flight", status=2).stderr
        for number, junk in enumerate(
            ["", "[1]", '{"command": "x"}', '{"command": "capture", "steps": -1}', "[" * 10**5]
        ):
            box.write("junk", junk).rename(box / f"r/control/{number}.request")
        wait_for(lambda: len(list((box / "r/control").glob("*.reply*"))) == 5)
        assert all(
            "error" in json.loads(path.read_text()) for path in (box / "r/control").glob("*.reply*")
        )
        box.stop(job)
    assert box.files() == []


def test_a_second_request_waits_for_the_capture_before_it(box):
    with box.start(profiler(NEVER, **UNTIL_STOPPED)) as job:
        box.status()
        command = ["looptap", "ctl", "r", "capture", "--steps", "500"]
        with subprocess.Popen(
            command, cwd=box.folder, env=box.env, stdout=subprocess.PIPE, text=True
        ) as earlier:
            wait_for(lambda: any((box / "r").glob("captures/*")))
            first, trace = capture(box, "--steps", 2)
            long = Trace(box / earlier.communicate()[0].strip()).steps()
        box.stop(job)
    assert (len(long), trace.steps()) == (500, [first, first + 1])
    assert first > long[-1]


def test_a_capture_gives_what_there_is_when_the_run_ends_first(box):
    with box.start(profiler(NEVER, **UNTIL_STOPPED)) as job:
        box.status()
        command = ["looptap", "ctl", "r", "capture", "--steps", "1000000"]
        pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
        with subprocess.Popen(command, cwd=box.folder, env=box.env, text=True, **pipes) as asker:
            wait_for(lambda: any((box / "r").glob("captures/*")))
            wait_for_step(box, box.status()[0]["step"])
            steps = int(box.stop(job)[0].split()[1])
            path, warning = asker.communicate()
    assert Trace(box / path.strip()).steps()[-1] == steps - 1
    assert "the run ended after" in warning


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_capture_is_cancelled_when_its_sender_is_ended(box, ending):
    with box.start(profiler(NEVER, **UNTIL_STOPPED)) as job:
        box.status()
        command = ["env", "--default-signal=INT", "looptap", "ctl", "r", "capture"]
        with subprocess.Popen([*command, "--steps=1000000"], cwd=box.folder, env=box.env) as asker:
            wait_for(lambda: any((box / "r").glob("captures/*")))
            asker.send_signal(ending)
        first, trace = capture(box, "--steps", 2)
        assert trace.steps() == [first, first + 1]
        assert "the capture was cancelled" in box.stop(job)[1]


@pytest.mark.unsanitized
def test_a_change_that_is_refused_is_refused_each_time(box):
    hook = {"print_forward": {"enabled": False, "module_filter": ["no_such_module"]}}
    config = profiler(NEVER, steps=10**9, until_file="stop") | {
        "debugging": {"forward_hooks": [hook]}
    }
    with box.start(config, TRAINING) as job:
        box.status()
        for _ in range(2):
            result = box.ctl("set", "debugging.forward_hooks.print_forward.enabled=true", status=1)
            assert "no_such_module" in result.stderr
        assert [plugin["name"] for plugin in box.status()[0]["plugins"]] == ["json"]
        box.stop(job)


def test_a_request_to_a_job_that_is_stuck_in_a_step_is_withdrawn(box):
    with box.start(profiler(NEVER, special_step=2, special="wait")) as job:
        assert job.stdout.readline() == "waiting\n"
        error = box.ctl("--timeout", 1, "set", "profiler.prof_schedule=always", status=1).stderr
        assert "withdrawn" in error
        assert box.status()[0]["step"] == 2
        job.communicate("\n")
    assert box.files() == []


def test_a_dead_job_is_reported_as_dead(box):
    with box.start(profiler(**UNTIL_STOPPED)):
        box.status()
    assert box.ctl("status", status=1).stdout.startswith("dead")
    assert "the job is dead" in box.ctl("capture", status=1).stderr
    assert "dead" in [finding["kind"] for finding in box.findings()]


@pytest.mark.parametrize("folder", [".", "missing"])
def test_another_folder_is_refused(box, folder):
    assert "not the folder of a run" in box.ctl("status", run=folder, status=2).stderr


@pytest.mark.unsanitized
def test_the_loops_thread_makes_no_system_call_to_look_for_requests(box):
    def calls(batches):
        # These measure how long the thread was blocked, more often on a busy machine.
        all_but_clocks = "trace=!gettid,clock_gettime,getrusage,pread64"
        program = ["strace", "-e", all_but_clocks, "-o", "calls", "scripted_loop"]
        box.train(profiler(NEVER, batches=batches), f"run_name=r{batches}", program=program)
        return len((box / "calls").read_text().splitlines())

    assert calls(10_000) - calls(10) < 100
