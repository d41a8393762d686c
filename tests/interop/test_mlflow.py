"""Runs go to a real `mlflow server` on loopback, and MLflow's own client reads them back."""

import base64
import contextlib
import http.server
import json
import math
import os
import signal
import subprocess
import sys
import threading
import urllib.request

import pytest
from harness import ROOT, UNTIL_STOPPED, as_rank, free_port, json_lines, profiler, wait_for

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
from mlflow import MlflowClient  # noqa: E402


class Server:
    def __init__(self, folder):
        self.folder, self.port, self.process = folder, free_port(), None
        self.uri = f"http://127.0.0.1:{self.port}"
        self.client = MlflowClient(self.uri)

    def start(self):
        options = [
            "--port",
            str(self.port),
            "--workers",
            "1",
            "--backend-store-uri",
            "sqlite:///db",
        ]
        self.process = subprocess.Popen(
            [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", *options],
            cwd=self.folder,
            env=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
            start_new_session=True,
        )
        wait_for(self.answers)

    def answers(self):
        with contextlib.suppress(OSError):
            return urllib.request.urlopen(f"{self.uri}/health", timeout=5).status == 200

    def kill(self):
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def runs(self, box):
        experiment = self.client.get_experiment_by_name(box.folder.name)
        return self.client.search_runs([experiment.experiment_id]) if experiment else []

    def ended_run(self, box):
        """The only one."""
        [run] = wait_for(lambda: [it for it in self.runs(box) if it.info.status != "RUNNING"])
        assert len(self.runs(box)) == 1
        return run

    def history(self, run, key="loss"):
        return sorted(
            (it.step, it.value) for it in self.client.get_metric_history(run.info.run_id, key)
        )

    def download(self, run, box):
        os.environ["MLFLOW_TRACKING_URI"] = self.uri
        try:
            (box / "got").mkdir()
            self.client.download_artifacts(run.info.run_id, "", str(box / "got"))
        finally:
            del os.environ["MLFLOW_TRACKING_URI"]
        return box.files("got")


@pytest.fixture(scope="module")
def running_server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("mlflow"))
    server.start()
    yield server
    server.kill()


@pytest.fixture
def server(running_server, box):
    box.env |= {
        "MLFLOW_TRACKING_URI": running_server.uri,
        "MLFLOW_EXPERIMENT_NAME": box.folder.name,
    }
    return running_server


def logged(box):
    lines = json_lines(box / "r/metrics.jsonl")
    return sorted((line["step"], line["value"]) for line in lines if line["name"] == "loss")


def checkup(**options):
    return {"inherits": "checkup", "output_dir": ".", "callbacks": {"mlflow": options}}


def test_a_program_sends_its_config_metrics_findings_and_files(box, server):
    config = checkup() | {"description": "a trial", "variables": {"api_key": "${env:MY_TOKEN}"}}
    config["callbacks"]["checkpoint"] = {"every": 2000}
    program = ["loops", "mistake_no_zero_grad", 2500]
    errors = box.train(config, program=program, MY_TOKEN="hunter2hunter2").stderr
    [run] = server.runs(box)
    assert f"/runs/{run.info.run_id}" in errors
    assert "'mlflow'" not in errors  # as one that makes every step full
    assert (run.info.status, run.info.run_name) == ("FINISHED", "r")
    assert run.info.start_time < run.info.end_time
    assert run.data.params["callbacks.checkpoint.every"] == "2000"
    assert run.data.tags["mlflow.note.content"] == "a trial"
    assert run.data.tags["looptap.verdict"] == "problems"
    assert run.data.tags["looptap.finding.stale_gradients"].startswith("warning: ")
    assert len(logged(box)) == 2500
    assert server.history(run) == logged(box)
    files = server.download(run, box)
    assert {"report.html", "resolved_config.yaml", "traces/node0.json"} <= set(files)
    assert (box / "got/checkpoint_2000.pt").read_bytes() == (
        box / "r/checkpoint_2000.pt"
    ).read_bytes()
    kept = [path for path in server.folder.rglob("*") if path.is_file()]
    assert not any(b"hunter2" in path.read_bytes() for path in kept)


def test_a_scripts_odd_names_and_values_arrive(box, server):
    names = ["acc@1", "acc#1", "/a//b/", "..", "größe 損失", "x" * 400, "a\nb😀"]
    script = f"""if 1:
        import looptap
        with looptap.Run("c.yaml", set=["run_name=r"]) as run:
            for number, name in enumerate({names!r}):
                run.log(name, number)
            run.log("nan", float("nan"))
            run.log("inf", float("inf"))
        """
    options = {"tracking_uri": server.uri, "experiment_name": box.folder.name, "artifacts": False}
    config = checkup(**options) | {"variables": {"long": "é" * 9000, "odd key!": [1, 2]}}
    box.looptap("validate", config)
    box.env |= {"MLFLOW_TRACKING_URI": "", "MLFLOW_EXPERIMENT_NAME": "another"}
    box.run(ROOT / ".dev/env/bin/python", "-c", script)
    [run] = server.runs(box)
    metrics = dict(run.data.metrics)
    assert math.isnan(metrics.pop("nan"))
    assert metrics.pop("inf") > 1e300
    keys = ["acc_1", "acc_1_2", "_a/_b_", "_.", "größe 損失", "x" * 240, "a_b_"]
    assert metrics == {key: number for number, key in enumerate(keys)}
    assert run.data.params["variables.long"].endswith("éé...")
    assert run.data.params["variables.odd key_"] == "[1, 2]"
    assert server.download(run, box) == ["report.html", "resolved_config.yaml"]


def test_each_metric_arrives_once_though_the_server_is_killed(box, server):
    with box.start({"callbacks": ["mlflow"], "variables": UNTIL_STOPPED}) as job:
        wait_for(lambda: server.runs(box) and server.runs(box)[0].data.metrics)
        server.kill()
        step = box.status()[0]["step"]
        wait_for(lambda: "does not answer" in (box / "r/log.txt").read_text())
        wait_for(lambda: box.status()[0]["step"] > step + 1500)
        server.start()
        box.stop(job)
    run = server.ended_run(box)
    assert run.info.status == "FINISHED"
    assert len(logged(box)) > 1500
    assert server.history(run) == logged(box)


@contextlib.contextmanager
def proxy(server, judge):
    """`judge(request)` gives a status to answer with, and whether the request is passed on."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def answer(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, passes_on = judge(self)
            headers = {"Content-Type": self.headers["Content-Type"]}
            request = urllib.request.Request(
                server.uri + self.path, body, headers, method=self.command
            )
            try:
                reply = urllib.request.urlopen(request) if passes_on else None
            except urllib.error.HTTPError as error:
                reply = error
            self.send_response(status or reply.status)
            self.end_headers()
            self.wfile.write(b"" if status else reply.read())

        do_GET = do_POST = do_PUT = answer

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as between:
        threading.Thread(target=between.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{between.server_port}"
        between.shutdown()


def test_answers_that_are_lost_make_nothing_twice(box, server):
    lost = ["runs/create", "runs/log-batch", "runs/log-batch", "runs/log-batch"]

    def judge(request):
        is_lost = lost and request.path.endswith(lost[0]) and lost.pop(0)
        return 503 if is_lost else None, True

    with proxy(server, judge) as uri:
        box.train({"callbacks": ["mlflow"]}, MLFLOW_TRACKING_URI=uri)
        run = server.ended_run(box)
    assert not lost
    assert server.history(run) == logged(box)


@pytest.mark.parametrize(
    ("variables", "header"),
    [
        ({"MLFLOW_TRACKING_TOKEN": "t0ken-t0ken"}, "Bearer t0ken-t0ken"),
        (
            {"MLFLOW_TRACKING_USERNAME": "me", "MLFLOW_TRACKING_PASSWORD": "t0ken-t0ken"},
            "Basic " + base64.b64encode(b"me:t0ken-t0ken").decode(),
        ),
    ],
)
def test_a_run_that_was_refused_is_sent_later_with_credentials(box, server, variables, header):
    def judge(request):
        return (None, True) if request.headers["Authorization"] == header else (401, False)

    with proxy(server, judge) as uri:
        errors = box.train({"callbacks": ["mlflow"]}, MLFLOW_TRACKING_URI=uri).stderr
        assert "set MLFLOW_TRACKING_TOKEN" in errors
        assert f"looptap-mlflow {box / 'r'}" in errors
        for _ in range(2):
            box.run("looptap-mlflow", "r", MLFLOW_TRACKING_URI=uri, **variables)
    assert server.history(server.ended_run(box)) == logged(box)
    assert not any(b"t0ken" in (box / "r" / name).read_bytes() for name in box.files("r"))


def test_a_server_that_hangs_holds_up_only_the_end_and_only_so_long(box, server):
    released = threading.Event()
    with proxy(server, lambda request: (None, released.wait(120))) as uri:
        config = {"callbacks": {"mlflow": {"timeout_seconds": 0.5}}}
        assert "in the background" in box.train(config, MLFLOW_TRACKING_URI=uri).stderr
        released.set()
        assert server.history(server.ended_run(box)) == logged(box)


@pytest.mark.parametrize(
    ("sent", "status"),
    [(signal.SIGKILL, "FAILED"), (signal.SIGSEGV, "FAILED"), (signal.SIGINT, "KILLED")],
)
def test_a_job_that_dies_is_marked(box, server, sent, status):
    with box.start({"callbacks": ["black_box", "mlflow"], "variables": UNTIL_STOPPED}) as job:
        wait_for((box / "r/metrics.jsonl").exists)
        job.send_signal(sent)
        job.wait()
    run = server.ended_run(box)
    assert run.info.status == status
    assert "looptap.finding.crash" in run.data.tags
    assert server.history(run) == logged(box)
    assert "report.html" in server.download(run, box)


def test_a_resumed_run_carries_on_and_one_that_overwrites_is_new(box, server):
    config = {"callbacks": [{"checkpoint": {"every": 5}}, "mlflow"], "if_exists": "resume"}
    for steps in (10, 20):
        box.train(config, program=["linked_device_train", "cpu", f"steps={steps}"])
    assert [step for step, _ in server.history(server.ended_run(box))] == list(range(20))
    box.train(config, "if_exists=overwrite", program=["linked_device_train", "cpu", "steps=3"])
    assert sorted(len(server.history(run)) for run in server.runs(box)) == [3, 20]


def test_one_rank_makes_the_run_or_takes_the_one_that_is_named(box, server):
    given = server.client.create_run(server.client.create_experiment(box.folder.name)).info.run_id
    config = profiler() | {"callbacks": [{"mlflow": {"ranks": [0, 1]}}]}
    for rank in (1, 0):
        box.train(config, MLFLOW_RUN_ID=given, **as_rank(rank, 2))
    assert server.history(server.ended_run(box)) == logged(box)


def test_without_a_server_the_run_does_not_start(box):
    assert "MLFLOW_TRACKING_URI" in box.train({"callbacks": ["mlflow"]}, status=2).stderr
    assert "c.yaml:1" in box.errors({"callbacks": {"mlflow": {"tracking_uri": "sqlite:///db"}}})


def test_sending_goes_on_from_the_progress_that_release_0_4_stored(box, server):
    stored = json.loads((ROOT / "tests/compat/v0.4/mlflow.json").read_text())
    box.train({"callbacks": ["speed_monitor"]})
    run = server.client.create_run(server.client.create_experiment(box.folder.name))
    lines = (box / "r/metrics.jsonl").read_bytes().splitlines(keepends=True)
    sent = sum(json.loads(line)["name"] == "loss" for line in lines[:5])
    stored |= {"server": server.uri, "run_id": run.info.run_id}
    box.write("r/mlflow.json", json.dumps(stored | {"metrics_offset": sum(map(len, lines[:5]))}))
    box.run("looptap-mlflow", "r")
    assert server.history(server.ended_run(box)) == logged(box)[sent:] != logged(box)
