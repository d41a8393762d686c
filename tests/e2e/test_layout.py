"""The folders include each other only as docs/architecture.md says."""

import graphlib
import re
from collections import defaultdict

from harness import ROOT

# Each includes only those on earlier lines.
LAYERS = [
    {"include"},
    {"support"},
    {"secrets"},
    {"base"},
    {"config"},
    {"infer"},
    {"bridge"},
    {"formats"},
    {"record"},
    {"stacks"},
    {"registry"},
    {"runtime", "analysis"},
    {"torch", "cpython", "cli"},
]


def includes_in(top):
    """Each file of this folder with each file of the project's that it includes, as their parts."""
    for file in (ROOT / top).rglob("*.[ch]*"):
        for name in re.findall(r'^#include ["<](.*)[">]', file.read_text(errors="ignore"), re.M):
            for folder in (ROOT / "core", ROOT / "core/include", ROOT / "plugins", file.parent):
                if (folder / name).is_file():
                    yield (
                        file.relative_to(ROOT).parts,
                        (folder / name).resolve().relative_to(ROOT).parts,
                    )
                    break


def test_the_core_includes_only_its_earlier_folders():
    layer = {name: number for number, names in enumerate(LAYERS) for name in names}
    pairs = list(includes_in("core"))
    assert len(pairs) > 1000
    assert [
        ("/".join(file), "/".join(included))
        for file, included in pairs
        if included[0] != "core"
        or (file[1] != included[1] and layer[file[1]] <= layer[included[1]])
    ] == []


def test_no_folders_include_each_other():
    needs = defaultdict(set)
    for top in ("core", "plugins"):
        for file, included in includes_in(top):
            # A folder's own subfolders are parts of it.
            user, used = file[:-1][:3], included[:-1][:3]
            if user[: len(used)] != used and used[: len(user)] != user:
                needs["/".join(user)].add("/".join(used))
    assert len(list(graphlib.TopologicalSorter(needs).static_order())) > 40


def test_the_built_ins_use_only_the_public_headers_and_the_support():
    used = {included[1] for _, included in includes_in("plugins") if included[0] == "core"}
    assert used == {"include", "support"}


def test_the_cores_build_names_no_folder_of_the_plugins():
    for file in [*(ROOT / "core").rglob("CMakeLists.txt"), ROOT / "cmake/torch_part.cmake"]:
        assert not re.search(r"/plugins|looptap_plugins?_", file.read_text()), file
