"""One row a run, in a CSV file and on a stand-in for Google Sheets."""

import csv
import socket
from contextlib import ExitStack

import pytest
from harness import wait_for
from sheets_server import EMAIL, Sheets, new_key


def sheet(special="metrics", sleep_ms=0, **options):
    variables = {"special_step": 2, "special": special, "sleep_ms": sleep_ms}
    return {"description": "@first", "callbacks": [{"sheet": options}], "variables": variables}


def rows(box, name="runs.csv"):
    with open(box / name, newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_text_stays_text_and_a_run_keeps_its_row(box):
    box.train(sheet(), "run_name==1+1")
    box.train(sheet("talk"), "run_name=b")
    box.train(sheet("none"), "run_name==1+1", "variables.batches=2")
    first, second = rows(box)
    assert (first["run"], first["description"], first["step"], first["loss"]) == (
        "'=1+1",
        "'@first",
        "1",
        "0.5",
    )
    assert (first['\'-not, a "number"'], first["step (metric)"], first["m29"]) == (
        "nan",
        "'-inf",
        "29",
    )
    assert (second["description"], second["m29"]) == ('\'=described, in "code"', "")


def test_concurrent_runs_share_the_file_and_it_is_updated_as_they_go(box):
    config = sheet(sleep_ms=30, interval_seconds=0.01, filename="all/x.csv")
    with ExitStack() as stack:
        jobs = [stack.enter_context(box.start(config, name=f"run{i}")) for i in range(8)]
        assert [job.wait() for job in jobs] == [0] * 8
    assert sorted((row["run"], row["loss"]) for row in rows(box, "all/x.csv")) == [
        (f"run{i}", "0.125") for i in range(8)
    ]
    config["variables"]["batches"] = 10**6
    with box.start(config, name="long"):
        wait_for(lambda: int(rows(box, "all/x.csv")[-1]["step"] or 0) > 7)


def test_a_file_that_people_edited_is_kept(box):
    box.write("runs.csv", '\ufeffrun,my notes,loss\r\nold,"two\nlines",1\r\nr,"say ""hi""",9\r\n')
    box.train(sheet("none"))
    kept = [(row["my notes"], row["loss"]) for row in rows(box)]
    assert kept == [("two\nlines", "1"), ('say "hi"', "0.125")]
    box.write("runs.csv", "loss , run,description,step\n9,r,typed by hand,0\n")
    box.train(sheet("none"), "description=null")
    assert (
        box / "runs.csv"
    ).read_text() == "loss , run,description,step\n0.125,r,typed by hand,7\n"
    for foreign in ("name;loss\nr;1\n", 'run\n"never closed'):
        box.write("runs.csv", foreign)
        result = box.train(sheet("none"))
        assert "was left as it is" in result.stderr
        assert "finished 8 steps" in result.stdout
        assert (box / "runs.csv").read_text() == foreign


SAVED = {
    "semicolons": ("run;loss\nold;0,5\n", "run;loss;description;step\nold;0,5;;\nr;0,125;;7\n"),
    "and points": ("run;loss\nold;0.5\n", "run;loss;description;step\nold;0.5;;\nr;0.125;;7\n"),
    "tabs, with a number that may be a thousand": (
        "run\tdescription\tstep\tloss\nold\ta, b\t1,250\t1\n",
        "run\tdescription\tstep\tloss\nold\ta, b\t1,250\t1\nr\t\t7\t0.125\n",
    ),
    "quoted decimal commas": (
        'run,description,step,loss\nr,,1,"1,5E-05"\n',
        'run,description,step,loss\nr,,7,"0,125"\n',
    ),
    "a mark, sep=, a title, capitals and empty rows": (
        "\ufeffsep=;\r\nRun\r\n\r\nLoss;RUN;Step;Description\r\n\r\n1;old;;\r\n;;;\r\n",
        "\ufeffsep=;\r\nRun\r\n\r\nLoss;RUN;Step;Description\r\n\r\n1;old;;\r\n0,125;r;7;\r\n;;;\r\n",
    ),
    "a note without a heading": (
        "run,description,step\nr,,1,my note\n",
        "run,description,step,,loss\nr,,7,my note,0.125\n",
    ),
}


@pytest.mark.parametrize(("before", "after"), SAVED.values(), ids=SAVED)
def test_a_file_keeps_the_form_that_a_spreadsheet_saved_it_in(box, before, after):
    file = box.write("runs.csv", before)
    box.train(sheet("none"), "description=null")
    assert file.read_bytes().decode() == after


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"run,a;run\n", "add the first line sep="),
        ("run\tloss\n".encode("utf-16"), "UTF-16"),
        ("run;Größe\n".encode("cp1252"), "not UTF-8"),
        (b'run,a\nx,1\ny,"2\n', "line 3 is never closed"),
    ],
)
def test_a_file_that_is_not_clear_stays_and_the_message_names_the_cause(box, content, cause):
    file = box.write("runs.csv", content)
    assert cause in box.train(sheet("none"), "description=é").stderr
    assert file.read_bytes() == content


@pytest.fixture
def google(box):
    server = Sheets()
    box.write("key.json", server.key_file())
    box.env["no_proxy"] = "127.0.0.1"
    server.options = {
        "sheet_track_name": server.titles[0],
        "credential_path": "key.json",
        "api_url": server.url,
    }
    yield server
    server.shutdown()
    server.server_close()


def test_google_gets_raw_values_in_batches_and_a_wider_grid(box, google):
    config = sheet(worksheet="Bob's", **google.options)
    assert box.train(config, "run_name==1+1", "variables.batches=1000").stderr == ""
    assert len(google.calls) < 25
    box.train(config, "run_name=b")
    box.train(config, "run_name==1+1")
    first, second = google.rows("Bob's")
    assert (first["run"], first["description"], first["loss"]) == ("=1+1", "@first", 0.125)
    assert (second["run"], second["m29"], second['-not, a "number"']) == ("b", 29, "nan")
    assert not (box / "runs.csv").exists()


@pytest.mark.parametrize(
    "fault",
    [
        (":append", 503, True),
        ("values:batchUpdate", 429, False),
        ("/drive", 403, False),
        ("A:A", 401, False),
    ],
)
def test_passing_failures_are_retried_after_a_pause_and_add_no_second_row(box, google, fault):
    google.faults.append(fault)
    assert box.train(sheet("none", **google.options)).stderr == ""
    assert google.faults == []
    assert [(row["run"], row["loss"]) for row in google.rows()] == [("r", 0.125)]
    times = [at for at, _ in google.calls]
    assert max(later - earlier for earlier, later in zip(times, times[1:], strict=False)) >= 1


def test_it_stays_within_the_quota_however_short_the_interval(box, google):
    config = sheet(
        "none", sleep_ms=10, interval_seconds=0.01, close_wait_seconds=0, **google.options
    )
    box.train(config, "variables.batches=200")
    assert 20 < sum(method == "GET" for _, method in google.calls) <= 60


def test_concurrent_runs_get_a_row_each(box, google):
    with ExitStack() as stack:
        jobs = [
            stack.enter_context(box.start(sheet("none", **google.options), name=name))
            for name in "ab"
        ]
        assert [job.wait() for job in jobs] == [0, 0]
    assert sorted((row["run"], row["loss"]) for row in google.rows()) == [
        ("a", 0.125),
        ("b", 0.125),
    ]


def test_a_failure_is_reported_and_never_stops_training(box, google):
    def complaint(**changes):
        result = box.train(sheet("none", **google.options | changes))
        assert "finished 8 steps" in result.stdout
        assert result.stderr.count("error:") == 1
        return result.stderr

    assert f"share it with {EMAIL}" in complaint(sheet_track_name="another")
    google.titles *= 2
    assert "several spreadsheets" in complaint()
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        assert "no answer came in time" in complaint(api_url=url, close_wait_seconds=0.5)
    box.write("key.json", google.key_file(new_key()))
    assert "Invalid JWT Signature" in complaint()


def test_a_bad_key_is_refused_before_training(box, google):
    assert "needs 'credential_path' too" in box.errors(sheet(sheet_track_name="x"))
    box.write("key.json", '{"private_key": "hunter2')
    error = box.train(sheet(**google.options), status=2).stderr
    assert "is no service account's key" in error
    assert "hunter2" not in error
