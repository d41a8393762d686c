"""Past a limit, the refusal is clear, in little memory and time."""

import gzip
import zipfile

import pytest

CAPPED = ["prlimit", f"--as={512 << 20}", "--cpu=20", "looptap"]
ALIASES = "variables:\n  a0: &a0 [x]\n" + "".join(
    f"  a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30)
)
REFERENCES = "variables:\n  a0: xx\n" + "".join(
    f"  a{n + 1}: '{f'${{variables.a{n}}}' * 9}'\n" for n in range(30)
)


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        (ALIASES, "100000 values"),
        (REFERENCES, "too large"),
        ("inherits: c.yaml", "circle"),
        ("inherits: /dev/zero", "/dev/zero"),
        ("a: " + "[" * 10**6, "levels deep"),
        ("#" * (5 << 20), "4 MiB"),
        ("profiler: {prof_trace_handlers: [json: {filename: '{batch:999999999d}'}]}", "filename"),
    ],
    ids=["aliases", "references", "cycle", "endless", "nesting", "size", "width"],
)
def test_a_config(box, config, reason):
    box.write("c.yaml", config)
    assert reason in box.run(*CAPPED, "validate", "c.yaml", status=2).stderr


def test_a_trace_that_unpacks_to_one_endless_event(box):
    start = b'{"looptapFormatVersion":1,"traceEvents":[{"name":"'
    box.write("r/t.json.gz", gzip.compress(start) + gzip.compress(b"x" * (1 << 24)) * 33)
    box.write("r/resolved_config.yaml", "")
    assert "MiB" in box.run(*CAPPED, "merge", "r", "-o", "all.json").stderr
    assert "MiB" in box.run(*CAPPED, "report", "r").stdout


def test_a_dump_whose_manifest_unpacks_to_a_gigabyte(box):
    header = b"{'descr': '|u1', 'fortran_order': False, 'shape': (1073741824,), }\n"
    with (
        zipfile.ZipFile(box / "a.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("__manifest__.npy", "w") as member,
    ):
        member.write(b"\x93NUMPY\1\0" + bytes([len(header), 0]) + header)
        for _ in range(64):
            member.write(bytes(1 << 24))
    assert "MiB" in box.run(*CAPPED, "diff", "a.npz", "a.npz", status=1).stderr
