"""Uploads to MinIO on loopback, read back with boto3."""

import contextlib
import subprocess
import sys
from pathlib import Path

import boto3
import botocore.config
import pytest
from harness import UNTIL_STOPPED, free_port, profiler, wait_for

KEY, SECRET = "tester", "a secret/for+tests"


class Server:
    def __init__(self, box):
        self.box = box
        self.address = f"127.0.0.1:{free_port()}"
        box.env = {k: v for k, v in box.env.items() if not k.startswith("AWS_")}
        box.env |= {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
        box.env |= {"AWS_ENDPOINT_URL": f"http://{self.address}", "no_proxy": "127.0.0.1"}
        config = botocore.config.Config(retries={"total_max_attempts": 1}, proxies={})
        self.client = boto3.client(
            "s3",
            "us-east-1",
            endpoint_url=f"http://{self.address}",
            aws_access_key_id=KEY,
            aws_secret_access_key=SECRET,
            config=config,
        )

    def has_bucket(self):
        with contextlib.suppress(
            botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError
        ):
            return self.client.list_buckets()["Buckets"] or self.client.create_bucket(
                Bucket="bucket"
            )
        return False

    @contextlib.contextmanager
    def up(self):
        minio = [Path(sys.prefix) / "bin/minio", "server", "--quiet", "--address", self.address]
        env = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET, "HOME": self.box.folder}
        env |= {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off", "MINIO_CI_CD": "on"}
        with subprocess.Popen([*minio, self.box / "objects"], env=env) as process:
            try:
                wait_for(self.has_bucket)
                yield
            finally:
                process.kill()

    def objects(self):
        listed = self.client.list_objects_v2(Bucket="bucket").get("Contents", [])
        return {
            each["Key"]: self.client.get_object(Bucket="bucket", Key=each["Key"])["Body"].read()
            for each in listed
        }


@pytest.fixture
def server(box):
    return Server(box)


def test_an_s3_name_selects_the_store_and_the_bytes_are_equal(box, server):
    handler = {"json": {"artifact_name": "s3://bucket/a b+é&?/ba{batch}.json"}}
    with server.up():
        box.train(profiler(handlers=[handler]))
        assert server.objects() == {
            "a b+é&?/ba5.json": (box / "r/traces/ep0-ba5-rank0.json").read_bytes()
        }


def test_a_large_checkpoint_goes_up_in_parts(box, server):
    config = {"stores": [{"s3": {"root": "s3://bucket/runs", "part_size": "5MiB"}}]}
    config |= {
        "callbacks": [{"checkpoint": {"every": 2}}],
        "variables": {"steps": 2, "width": 100_000},
    }
    with server.up():
        box.train(config, program=["scenarios", "resumable"])
        assert server.objects() == {
            "runs/r/checkpoint_2.pt": (box / "r/checkpoint_2.pt").read_bytes()
        }
        assert server.client.head_object(Bucket="bucket", Key="runs/r/checkpoint_2.pt")[
            "ETag"
        ].endswith('-3"')


def test_with_the_server_down_for_a_while_training_goes_on_and_nothing_is_lost(box, server):
    handler = {"json": {"num_traces_to_keep": 1, "merged_trace_filename": None}}
    config = profiler({"always": {"save_every": 50}}, [handler], **UNTIL_STOPPED)
    with box.start(config | {"stores": [{"s3": {"root": "s3://bucket"}}]}) as job:
        with server.up():
            wait_for(server.objects)
        step = box.status()[0]["step"]
        wait_for(lambda: box.status()[0]["step"] > step + 300)
        waiting = {path.name: path.read_bytes() for path in (box / "r/traces").glob("ep*.json")}
        assert len(waiting) >= 5
        with server.up():
            output, errors = box.stop(job)
            for name, content in server.objects().items():
                box.write(f"fetched/{name}", content)
    assert "it will try again" in errors
    assert "gaps" not in errors
    assert all((box / "fetched/r/traces" / name).read_bytes() == waiting[name] for name in waiting)
    steps = sorted(step for window in box.windows("fetched/r/traces").values() for step in window)
    assert steps == list(range(int(output.split()[1])))
    assert len(box.windows()) == 1


def test_a_wrong_secret_is_reported_and_a_missing_one_stops_the_start(box, server):
    config = profiler() | {"stores": [{"s3": {"root": "s3://bucket"}}]}
    assert "set AWS_ACCESS_KEY_ID" in box.train(config, status=2, AWS_SECRET_ACCESS_KEY="").stderr
    with server.up():
        errors = box.train(config, AWS_SECRET_ACCESS_KEY="wrong").stderr
    assert "SignatureDoesNotMatch" in errors
    assert "did not store" in errors
