"""What environ.json withholds is in no report and no sheet."""

import json

import pytest

SECRET = 'hunter2 "x\\hunter3'
CONFIG = {
    "description": "uses ${variables.hub}",
    "variables": {"hub": "none", "name": "span of ${variables.hub}", "plain": "shown-as-it-is"},
    "profiler": {},
    "callbacks": ["sheet", {"run_record": {"withhold": "OUR_*"}}, "report"],
}


def assert_withheld(*files):
    for file in files:
        text = file.read_text()
        assert "hunter" not in text, file
        assert "[withheld]" in text, file


@pytest.mark.parametrize("variable", ["HUB_TOKEN", "OUR_OWN"])
@pytest.mark.parametrize("is_override", [True, False])
def test_a_secret_that_reaches_the_config_is_withheld_everywhere(box, variable, is_override):
    if is_override:
        box.train(CONFIG, f"variables.hub={SECRET}", **{variable: SECRET})
    else:
        box.train(
            CONFIG | {"variables": CONFIG["variables"] | {"hub": SECRET}}, **{variable: SECRET}
        )
    box.run("looptap", "report", "r", "-o", "later.html")  # without the variable
    assert_withheld(
        box / "r/environ.json", box / "r/report.html", box / "later.html", box / "runs.csv"
    )
    assert "shown-as-it-is" in (box / "later.html").read_text()


def test_an_override_that_names_a_secret_is_withheld_wherever_it_is_used(box):
    box.train(CONFIG, "variables.token=hunter2 hunter3", "variables.hub=${variables.token}")
    assert_withheld(box / "r/environ.json", box / "r/report.html", box / "runs.csv")


def test_the_report_of_an_older_releases_folder_withholds_them_too(box):
    box.write(
        "r/resolved_config.yaml",
        'description: "uses hunter1a"\nvariables:\n  hub: hunter1a\n  password: hunter\n'
        "  api_keys:\n    - hunter4\n  url: http://me:hunter5@host/\n"
        "  model: hf_hunter6aaaaaaaaaaaaaaaaa\n  max_tokens: 4096000\n",
    )
    environment = {"LOOPTAP_SET": "run_name=r variables.hub=[withheld]"}
    box.write("r/environ.json", json.dumps({"command": ["trainer"], "environment": environment}))
    box.run("looptap", "report", "r")
    assert_withheld(box / "r/report.html")
    assert "max_tokens: 4096000" in (box / "r/report.html").read_text()
