"""A bucket in another region than AWS_REGION, on a stand-in for S3. tests/interop has MinIO."""

import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from harness import EACH_STEP, profiler


class Bucket(BaseHTTPRequestHandler):
    def answer(self, status, body="", **headers):
        self.send_response(status)
        for name, value in (headers | {"content_length": len(body)}).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body.encode() if self.command == "PUT" else b"")

    def do_PUT(self):
        server = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if "/eu-west-1/s3/" not in self.headers["Authorization"]:
            server.misdirected += 1
            if server.status == 400:  # so HEAD, which has no body, does not tell the region
                self.answer(400, "<Code>Malformed</Code><Region>eu-west-1</Region>")
            else:
                self.answer(server.status, x_amz_bucket_region=server.named)
        elif self.command == "HEAD":
            self.answer(200 if self.path in server.objects else 404)
        else:
            server.objects[self.path] = body
            self.answer(200)

    do_HEAD = do_PUT  # noqa: N815

    def log_message(self, *_):
        pass


@pytest.fixture
def server(box):
    with ThreadingHTTPServer(("127.0.0.1", 0), Bucket) as server:
        server.objects, server.misdirected, server.named = {}, 0, "eu-west-1"
        box.env = {k: v for k, v in box.env.items() if not k.startswith("AWS_")}
        box.env |= {"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b", "no_proxy": "127.0.0.1"}
        box.env["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def train(box):
    options = {"num_traces_to_keep": 0, "merged_trace_filename": None}
    handler = {"json": options | {"artifact_name": "s3://bucket/{batch}"}}
    return box.train(profiler(EACH_STEP, [handler], batches=3)).stderr


@pytest.mark.parametrize("status", [301, 307, 400])
def test_the_region_is_learnt_once_and_an_object_there_is_not_replaced(box, server, status):
    server.status = status
    server.objects["/bucket/1"] = b"earlier"
    assert "exists, with other contents" in train(box)
    assert sorted(server.objects) == ["/bucket/1", "/bucket/2", "/bucket/3"]
    assert server.objects["/bucket/1"] == b"earlier"
    assert server.misdirected == (2 if status == 400 else 1)
    assert list(box.windows()) == ["ep0-ba1-rank0.json"]


def test_a_redirect_that_names_no_region_is_a_refusal_and_the_files_stay(box, server):
    server.status, server.named = 301, "not.a/region"
    assert "did not store 3 files" in train(box)
    assert len(box.windows()) == 3


def test_https_trusts_the_certificates_that_are_named_and_no_others(box, server):
    request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"]
    box.run(
        "openssl",
        *request,
        "-addext",
        "subjectAltName=IP:127.0.0.1",
        "-keyout",
        "key",
        "-out",
        "own.pem",
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(box / "own.pem", box / "key")
    server.socket = context.wrap_socket(server.socket, server_side=True)
    box.env["AWS_ENDPOINT_URL"] = f"https://127.0.0.1:{server.server_port}"
    box.env |= {"AWS_REGION": "eu-west-1", "LOOPTAP_SET": "close_timeout_seconds=1"}
    assert "did not store" in train(box)
    assert server.objects == {}
    box.env |= {"SSL_CERT_FILE": str(box / "own.pem"), "LOOPTAP_SET": "if_exists=overwrite"}
    train(box)
    assert sorted(server.objects) == ["/bucket/1", "/bucket/2", "/bucket/3"]
