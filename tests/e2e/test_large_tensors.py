"""Tracking and dumping make no large copy of a large or a sparse tensor."""

import json

import looptap_dump
import numpy as np
import pytest
import torch

pytestmark = pytest.mark.unsanitized
DUMP = {"debugging": {"forward_hooks": ["dump"]}}


def peak_megabytes(box, scenario, config):
    box.write("c.yaml", json.dumps({"run_name": "r", "if_exists": "overwrite"} | config))
    return box.peak_megabytes("looptap", "run", "c.yaml", "--", "scenarios", scenario)


@pytest.mark.parametrize("parameters", [1, 5])
def test_tensorboard_adds_under_one_and_a_half_times_the_largest_parameter(box, parameters):
    without, with_it = (
        peak_megabytes(
            box, "large_parameters", {"callbacks": each, "variables": {"parameters": parameters}}
        )
        for each in (["run_record"], ["run_record", "tensorboard"])
    )
    assert with_it - without < 1.5 * 4096 * 2048 * 4 / 1e6
    assert len(box.files("r/tensorboard")) == 1


def test_a_sparse_gradient_is_not_made_dense(box):
    config = {"variables": {"rows": 4_000_000}}  # 64 MB, if it is dense
    without = peak_megabytes(box, "sparse_embedding", config | {"callbacks": ["run_record"]})
    config |= DUMP | {"callbacks": [{"tensorboard": {"updates_every": 0}}]}
    assert peak_megabytes(box, "sparse_embedding", config) - without < 24
    assert (box / "r/dumps/dumps_0.npz").stat().st_size < 10_000


def dump_in_python(folder, sparse, rows=(7, 2, 7)):
    model = torch.nn.Embedding.from_pretrained(torch.ones(10, 4), freeze=False, sparse=sparse)
    with looptap_dump.DumpContext(folder, model) as dump:
        for count in (3, 0, 2):
            with dump.step():
                model(torch.tensor(rows)[:count]).sum().backward()


def test_a_sparse_capture_loads_and_compares_as_its_dense_twin(box):
    box.train(DUMP, program=["scenarios", "sparse_embedding"])
    expected = np.zeros((3, 10, 4))
    expected[0, 7], expected[0, 2], expected[2, [2, 7]] = 2, 1, 1
    dump_in_python(box / "sparse", sparse=True)
    dump_in_python(box / "dense", sparse=False)
    for folder in ("r/dumps", "sparse", "dense"):
        steps = looptap_dump.load(box / folder)
        np.testing.assert_array_equal(
            [steps[i]["Embedding.bwd.weight"] for i in range(3)], expected
        )
        manifest = json.loads(bytes(np.load(box / folder / "dumps_0.npz")["__manifest__"]))
        assert manifest["format"] == 2
        assert "All 6 tensors" in box.run("looptap", "diff", "r", folder, "--strict").stdout

    for sparse in (True, False):
        dump_in_python(box / f"other{sparse}", sparse, rows=(7, 9, 7))
        output = box.run("looptap", "diff", "r", f"other{sparse}", status=1).stdout
        assert "weight: 8 of 40 values, by at most 1 (1 against 0 at index 8)" in output


@pytest.mark.filterwarnings("ignore:Sparse")
def test_diff_takes_any_layout_and_passes_over_the_zeros(box):
    def dump(name, tensor):
        model = torch.nn.Identity()
        with looptap_dump.DumpContext(box / name, model) as context, context.step():
            model(tensor)

    for name, last in (("a", 2j), ("b", 3j)):
        dump(name, torch.sparse_coo_tensor([[0, 10**7], [5, 1]], [1, last], (10**8, 10**8)))
    output = box.run("looptap", "diff", "a", "b", status=1).stdout
    assert f"(2 against 3 at index {2 * (10**15 + 1) + 1})" in output
    dump("csr", torch.eye(3).to_sparse_csr())
    dump("eye", torch.eye(3))
    box.run("looptap", "diff", "csr", "eye")


@pytest.mark.parametrize(
    "change", [{"entries": [9]}, {"shape": [2, 2]}, {"shape": [2**62, 8]}, {"shape": []}]
)
def test_a_sparse_array_that_does_not_fit_its_manifest_is_refused(box, change):
    entry = {"key": "k", "dtype": "float64", "steps": [0], "order": [0], "shape": [3, 3]}
    arrays = {"k": entry | {"entries": [2]} | change}
    manifest = json.dumps({"format": 2, "root": "", "arrays": arrays}).encode()
    members = {"k": np.ones(2), "k@indices": np.array([[0, 0], [2, 2]])}
    np.savez(box / "bad.npz", __manifest__=np.frombuffer(manifest, np.uint8), **members)
    assert "does not fit" in box.run("looptap", "diff", "bad.npz", "bad.npz", status=1).stderr
