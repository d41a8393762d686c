"""A pytest plugin with what the end-to-end tests share: running programs and reading traces."""

import gzip
import json
import os
import socket
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("LOOPTAP_BUILD_DIR", ROOT / "build"))
INCLUDE = ROOT / "core/include"
DEMO = ROOT / "configs/demo.yaml"
TEST_PLUGINS = BUILD / "tests/plugins"
EXAMPLE_PLUGINS = BUILD / "examples/plugins"
PEAK_MEMORY = ROOT / "tests/support/peak_memory.py"
FAULTY_SYSTEM = BUILD / "tests/libfaulty_system.so"


class Trace:
    """Fails unless the file is strict UTF-8 JSON whose spans nest strictly on each thread."""

    def __init__(self, path):
        raw = path.read_bytes()
        text = (gzip.decompress(raw) if path.suffix == ".gz" else raw).decode("utf-8")
        self.whole = json.loads(text, parse_constant=pytest.fail)
        self.events = self.whole["traceEvents"]
        open_until = defaultdict(list)
        for span in sorted(self.of_phase("X"), key=lambda e: (e["ts"], -e["dur"])):
            ends = open_until[span["pid"], span["tid"]]
            while ends and ends[-1] <= begin_ns(span):
                ends.pop()
            assert not ends or end_ns(span) <= ends[-1], f"{span} sticks out, in {path}"
            ends.append(end_ns(span))

    def of_phase(self, phase):
        return [event for event in self.events if event["ph"] == phase]

    def find(self, name, phase="X"):
        found = [event for event in self.of_phase(phase) if event["name"] == name]
        return sorted(found, key=lambda event: event.get("ts", 0))

    def steps(self):
        return [span["args"]["batch"] for span in self.find("event/batch")]

    def warmup_steps(self):
        return [s["args"]["batch"] for s in self.find("event/batch") if s["args"].get("warmup")]

    def series(self, counter, name):
        return [event["args"][name] for event in self.find(counter, "C")]


def begin_ns(event):
    return round(event["ts"] * 1000)


def end_ns(event):
    return begin_ns(event) + round(event.get("dur", 0) * 1000)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.005)
    return result


def json_lines(path):
    return [json.loads(line, parse_constant=pytest.fail) for line in path.read_text().splitlines()]


class Sandbox:
    """A working directory, with no LOOPTAP_ variable from outside."""

    def __init__(self, folder):
        self.folder = folder
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("LOOPTAP_")}
        self.env["PATH"] = f"{BUILD / 'bin'}:{self.env['PATH']}"
        self.env["PYTHONPATH"] = str(BUILD / "share/looptap/python")
        self.env["OMP_NUM_THREADS"] = "1"  # tests run side by side, and OpenMP's threads spin
        if other := os.environ.get("LOOPS_FROM"):  # a folder with `loops` for another LibTorch
            self.env["PATH"] = f"{other}:{self.env['PATH']}"
            self.env["LOOPTAP_CACHE_DIR"] = f"{other}/cache"

    def __truediv__(self, name):
        return self.folder / name

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def run(self, *command, status=0, timeout=900, **env):
        result = subprocess.run(
            [str(word) for word in command],
            cwd=self.folder,
            env=self.env | {name: str(value) for name, value in env.items()},
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=timeout,
        )
        assert result.returncode == status, result.stdout[-3000:] + result.stderr[-6000:]
        return result

    def looptap(self, command, config, *arguments, **options):
        """`config` is the text of c.yaml, or a dict for it."""
        self.write("c.yaml", json.dumps(config) if isinstance(config, dict) else config)
        return self.run("looptap", command, "c.yaml", *arguments, **options)

    def resolve(self, config, *arguments, **env):
        return json.loads(self.looptap("validate", config, "--json", *arguments, **env).stdout)

    def errors(self, config, *arguments, **env):
        result = self.looptap("validate", config, *arguments, status=2, **env)
        assert result.stdout == ""
        return result.stderr

    def train(self, config, *settings, program=("scripted_loop",), **options):
        """Runs a program under a config, as the run "r", with the test plugins on the path."""
        flags = [word for setting in ("run_name=r", *settings) for word in ("--set", setting)]
        options.setdefault("LOOPTAP_PLUGIN_PATH", f"{TEST_PLUGINS}:{EXAMPLE_PLUGINS}")
        return self.looptap("run", config, *flags, "--", *program, **options)

    @contextmanager
    def start(self, config, program=("scripted_loop",), name="r", **env):
        """The same in the background, with pipes. It is killed if it outlives the block."""
        file = self.write(f"{name}.yaml", json.dumps({"run_name": name} | config))
        env = {
            "LOOPTAP_CONFIG": file,
            "LOOPTAP_PLUGIN_PATH": f"{TEST_PLUGINS}:{EXAMPLE_PLUGINS}",
        } | env
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        env = self.env | {key: str(value) for key, value in env.items()}
        with subprocess.Popen(program, cwd=self.folder, env=env, text=True, **pipes) as job:
            try:
                yield job
            finally:
                job.kill()

    def ctl(self, *arguments, run="r", **options):
        return self.run("looptap", "ctl", run, *arguments, **options)

    def status(self, run="r"):
        """Of each rank, once the job has made a step."""
        wait_for(lambda: any((self / run).glob("control/rank*.json")))

        def after_a_step():
            ranks = json.loads(self.ctl("status", "--json", run=run).stdout)
            return ranks[0]["step"] > 0 and len(ranks) == ranks[0]["world_size"] and ranks

        return wait_for(after_a_step)

    def stop(self, job):
        """Ends a job whose `until_file` is "stop", and gives its output and errors."""
        self.write("stop", "")
        output, errors = job.communicate(timeout=120)
        assert job.returncode == 0, errors
        return output, errors

    def findings(self, *runs):
        return json.loads(self.run("looptap", "report", *(runs or ["r"]), "--json").stdout)[
            "findings"
        ]

    def peak_megabytes(self, *command):
        return int(self.run(sys.executable, PEAK_MEMORY, *command).stdout.split()[-1]) / 1e6

    def files(self, folder="r/traces"):
        root = self.folder / folder
        return sorted(str(p.relative_to(root)) for p in root.rglob("*") if p.is_file())

    def merged(self, run="r"):
        return Trace(self.folder / run / "traces/node0.json")

    def windows(self, folder="r/traces"):
        """The steps in each window's file."""
        return {path.name: Trace(path).steps() for path in (self / folder).glob("ep*.json")}


def profiler(schedule="cyclic", handlers=("json",), **variables):
    block = {"prof_schedule": schedule, "prof_trace_handlers": handlers, "sys_prof_cpu": False}
    return {"profiler": block, "variables": variables}


def as_rank(rank, size):
    return {"RANK": rank, "WORLD_SIZE": size}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


UNTIL_STOPPED = {"batches": 10**9, "sleep_ms": 2, "until_file": "stop"}
NEVER = {"cyclic": {"skip_first": 10**9}}
EACH_STEP = {"cyclic": {"warmup": 0, "active": 1, "repeat": 0}}


@pytest.fixture
def box(tmp_path):
    return Sandbox(tmp_path)


@pytest.fixture
def simulated_time(box):
    """scripted_loop's steps last exactly as long as its config says, and take no real time."""
    box.env["SIMULATED_TIME"] = "1"
