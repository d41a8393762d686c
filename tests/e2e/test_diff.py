"""`looptap diff` on files that NumPy wrote."""

import json
import random
import zipfile

import numpy as np
import pytest


def diff(box, a, b, *flags, status=1, save=np.savez):
    save(box / "a.npz", **a)
    np.savez(box / "b.npz", **b)
    return json.loads(
        box.run("looptap", "diff", "a.npz", "b.npz", "--json", *flags, status=status).stdout
    )


def test_it_counts_what_numpy_counts_for_every_type(box):
    generator = np.random.default_rng(0)
    a, b = {}, {}
    for dtype in ("f2", "f4", "f8", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "?"):
        values = generator.uniform(0, 100, (2, 20000)) * (generator.random((2, 20000)) > 0.3)
        a[f"{dtype}.fwd"] = values.astype(dtype)
        b[f"{dtype}.fwd"] = (values * generator.uniform(0.97, 1.03, values.shape)).astype("f8")
    a["f2.fwd"][0, :5] = [np.nan, np.inf, -np.inf, 6e-8, -1]
    b["f2.fwd"][0, :5] = [np.nan, np.inf, np.inf, 6e-8, np.nan]
    result = diff(box, a, b, "--rtol=0.01", "--atol=0.1", save=np.savez_compressed)
    expected = [
        (step, key, np.sum(~np.isclose(a[key][step].astype("f8"), b[key][step], 0.01, 0.1, True)))
        for step in (0, 1)
        for key in a
    ]
    assert [(d["step"], d["key"], d["differing"]) for d in result["differences"]] == expected


def test_shapes_complex_values_and_keys_that_only_one_has(box):
    one = np.ones((1, 2, 3))
    a = {"z.call2.bwd.0": one * 1j, "y.fwd": one, "x.fwd": one, "empty.fwd": np.ones((1, 0))}
    b = {"z.call2.bwd.0": one * 2j, "y.fwd": one.reshape(1, 3, 2), "empty.fwd": np.ones((2, 0))}
    result = diff(box, a, b)
    first, second = result["differences"]
    assert (first["module"], first["phase"], first["differing"]) == ("z", "backward", 6)
    assert second["shapes"] == [[2, 3], [3, 2]]
    assert (result["only_in_a"]["keys"], result["only_in_b"]["steps"]) == (["x.fwd"], [1])
    diff(box, {"x.fwd": one, "y.fwd": one}, {"x.fwd": one}, status=0)
    diff(box, {"x.fwd": one, "y.fwd": one}, {"x.fwd": one}, "--strict")
    assert diff(box, {"x.fwd": one}, {"y.fwd": one})["compared"] == 0


def test_it_holds_only_a_block_in_memory(box):
    np.savez_compressed(box / "a.npz", **{"x.fwd": np.zeros((2, 20_000_000), "f4")})
    box.run("bash", "-c", "ulimit -v 150000; looptap diff a.npz a.npz")


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.array([{"a": 1}]), "no plain number"),
        (np.asfortranarray(np.ones((2, 3))), "Fortran order"),
        (np.ones((10**9, 0)), "over 4 million captures"),
    ],
)
def test_what_it_cannot_compare_is_refused(box, array, message):
    np.savez(box / "a.npz", x=array)
    assert message in box.run("looptap", "diff", "a.npz", "a.npz", status=1).stderr


def test_damaged_files_give_an_error_and_no_crash(box):
    np.savez(box / "a.npz", x=np.arange(50.0).reshape(2, 25))
    whole = (box / "a.npz").read_bytes()
    generator = random.Random(0)
    for _ in range(20):
        at = generator.randrange(60, 580)
        box.write("b.npz", whole[:at] + bytes([whole[at] ^ 0xFF]) + whole[at + 1 :])
        result = box.run("looptap", "diff", "a.npz", "b.npz", status=1)
        assert "b.npz" in result.stderr
    with zipfile.ZipFile(box / "b.npz", "w", zipfile.ZIP_BZIP2) as bomb:
        bomb.writestr("x.npy", bytes(20_000_000))
    assert (
        "more than a file of its size"
        in box.run("looptap", "diff", "b.npz", "b.npz", status=1).stderr
    )
    assert "no dumps_0.npz" in box.run("looptap", "diff", ".", ".", status=1).stderr
