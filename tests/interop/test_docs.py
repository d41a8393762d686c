"""The manual's configs, commands, sample output, C++ and links are right."""

import contextlib
import re
import sys

import pytest
from harness import BUILD, INCLUDE, ROOT, free_port, json_lines, profiler

PAGES = {path.stem: path for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page].read_text(), re.M | re.S)


def commands_and_samples(page):
    """Each block of commands, with the block of text that follows it, which is what they print."""
    found = re.findall(r"^```(\w+)\n(.*?)^```", PAGES[page].read_text(), re.M | re.S)
    for (language, commands), (next_language, text) in zip(
        found, [*found[1:], ("", "")], strict=True
    ):
        if language == "sh":
            yield commands, text if next_language == "text" else ""


def stable_part(line):
    """Without its figures, their units, and lists that are sorted by their figures."""
    line = re.sub(
        r"\d{8}-\d{6}-\w+|[-+]?\d[\d,.]*(e[-+]?\d+)?( ?([um]?s|[KMG]?i?B)\b|%)?", "#", line
    )
    line = re.sub("[\u2581-\u2588]+", "#", line)
    return " ".join(re.sub(r"(?<=: |  )[a-z][a-z_ ]* #(, [a-z_ ]+ #)*", "#", line).split())


def check_sample(sample, output):
    lines = [stable_part(line) for line in output.splitlines()]
    for shown in sample.splitlines():
        # Which findings a run gets depends on the machine, so only their form is compared.
        if shown.startswith("- "):
            assert re.fullmatch(r"- (error|warning|note): .* \[\w+\]", shown)
        if shown.startswith("- ") or (shown.startswith("Nothing stands") and "- warning" in output):
            continue
        pattern = ".*".join(map(re.escape, stable_part(shown).split("...")))
        assert any(re.match(pattern, line) for line in lines), f"{shown}\nis not in:\n{output}"


@pytest.mark.parametrize("page", [name for name in sorted(PAGES) if blocks(name, "yaml")])
def test_its_commands_run_and_its_configs_load(box, page):
    """`./dev` cannot run inside itself, and test_package.py has what install.md says."""
    for folder in ("configs", "examples"):
        (box / folder).symlink_to(ROOT / folder)
    (box / "trainer").symlink_to(
        BUILD / "bin" / ("unmodified" if page == "start" else "plain_loop")
    )
    for config in blocks(page, "yaml"):
        if named := re.match(r"# (\w+\.yaml)", config):
            box.write(named[1], config)
    for script in blocks(page, "python"):
        box.write(re.match(r"# (\w+\.py)", script)[1], script)
    if page == "plugins":
        box.train(profiler(), "output_dir=runs", "run_name=first")
    with contextlib.ExitStack() as stack:
        if page == "live":
            endless = ["looptap", "run", "job.yaml", "--", "unhooked_training", "forever"]
            stack.enter_context(box.start({}, endless))
            box.status("runs/long")
        for commands, sample in commands_and_samples(page):
            script = re.sub(r"^\./dev (demo|test).*|\./dev exec ", "", commands, flags=re.M)
            result = box.run(
                "bash",
                "-ec",
                script,
                LOOPTAP=BUILD,
                LOOPTAP_CONFIG="profile.yaml" * (page in ("README", "configuration")),
                GLOO_SOCKET_IFNAME="lo",
                PET_MASTER_PORT=free_port(),
            )
            check_sample(
                sample, (result.stdout + result.stderr).replace(str(box.folder), "/home/me")
            )
    section = ["--section", "profiler"] if page == "composer" else []
    for config in blocks(page, "yaml"):
        box.looptap("validate", config, *section)


GIVEN = """
#include <looptap/torch.hpp>
#include <torch/csrc/distributed/c10d/Store.hpp>
#include <torch/data.h>
#include <torch/nn.h>
#include <torch/optim.h>
extern looptap::Run run;
extern looptap::Config config;
extern c10::intrusive_ptr<c10d::Store> store;
extern torch::nn::Sequential model;
extern torch::optim::SGD optimizer;
extern torch::optim::StepLR scheduler;
extern std::vector<torch::data::Example<>>*loader, *test_loader;
extern looptap::Criterion criterion, cross_entropy, accuracy, attention;
extern looptap::Batches test_batches, new_batches;
extern torch::Tensor x, y, loss, images, labels;
extern std::int64_t epochs, steps, batches_per_epoch;
extern double depth, reward, smoothed;
extern std::string shard;
"""


def test_the_cpp_compiles(box):
    source = GIVEN
    for number, code in enumerate(code for page in PAGES for code in blocks(page, "cpp")):
        if not re.search("LOOPTAP_(CHECK_)?PLUGIN", code):
            around = (
                "struct M%d : torch::nn::Module {%s};"
                if "LOOPTAP_FORWARD" in code
                else "void f%d() {%s}"
            )
            source += around % (number, "\n" + re.sub("#include.*", "", code))
    torch = ROOT / ".dev/env/include/torch/csrc/api/include"
    box.run(
        "c++",
        "-std=c++20",
        "-fsyntax-only",
        "-I",
        INCLUDE,
        "-I",
        torch,
        box.write("all.cpp", source),
    )


def test_the_plugins_work(box):
    for code in blocks("plugins", "cpp"):
        name = re.search(r'_PLUGIN\((?:\w+, )?"(\w+)"', code)[1]
        box.run(
            "c++",
            "-std=c++17",
            "-shared",
            "-fPIC",
            "-I",
            INCLUDE,
            box.write("p.cpp", code),
            "-o",
            f"{name}.so",
        )
    config = profiler(handlers=[{"slow_spans": {"over_ms": 0}}, "step_times"], steps=2) | {
        "callbacks": ["output_norms"],
        "checks": {"plugins": ["ours"], "rules": {"high_loss": {"limit": 0}}},
    }
    result = box.train(config, "plugin_paths=.", program=["scenarios", "resumable"])
    assert "event/batch" in result.stderr
    assert "- warning: the loss is too high [high_loss]" in result.stderr
    assert len((box / "r/step_times/ba2-rank0.txt").read_text().splitlines()) == 2
    assert (
        next(
            line["value"]
            for line in json_lines(box / "r/metrics.jsonl")
            if line["name"] == "norm/0"
        )
        > 0
    )


def test_the_python_plugins_work(box):
    scripts = blocks("python-plugins", "python")
    for script in [*scripts, blocks("python", "python")[0]]:
        box.write(re.match(r"# (\w+\.py)", script)[1], script)
    assert len(scripts[0].splitlines()) < 20
    config = profiler(handlers=["slowest"]) | {"plugin_paths": "."}
    errors = box.train(config, LOOPTAP_INTERPRETER=sys.executable).stderr
    assert re.search(r"slowest: name\n.*^event/batch +\d+", errors, re.M | re.S)
    box.train({"plugin_paths": ".", "callbacks": ["clip"]}, program=["python", "train.py"])
    assert sum(it["name"] == "gradient_norm" for it in json_lines(box / "r/metrics.jsonl")) == 300


@pytest.mark.parametrize("page", sorted(PAGES))
def test_links_lead_somewhere(page):
    text = re.sub("```.*?```", "", PAGES[page].read_text(), flags=re.S)
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
        target = PAGES[page].parent / file if file else PAGES[page]
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings
            ]
