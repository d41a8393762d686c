"""Several trainers under one run name: each trains, in a folder of its own."""

import json

import pytest
from harness import NEVER, UNTIL_STOPPED, as_rank, json_lines, profiler, wait_for
from scripts import observed, python

FOLDERS = ["r", "r.trainer2", "r.trainer3"]
SAVING = profiler() | {"callbacks": [{"checkpoint": {"every": 5}}]}


def folders(box):
    return sorted(path.name for path in box.folder.glob("r*") if path.is_dir())


def steps_in(box, suffix=""):
    files = (box / name / f"steps{suffix}.jsonl" for name in folders(box))
    return [sum(line["steps"] for line in json_lines(file)) for file in files if file.exists()]


def shell(box, config, script, *settings, **options):
    return box.train(config, *settings, program=["sh", "-c", script], **options)


def stage(name, *variables):
    """A linked trainer that resumes. Its name is only an argument."""
    settings = " ".join(f"variables.{each}" for each in variables)
    return f'LOOPTAP_SET="$LOOPTAP_SET {settings}" scenarios resumable {name}'


@pytest.mark.parametrize("way", ["processes", "pool", "runs"])
@pytest.mark.parametrize("if_exists", ["error", "overwrite"])
def test_the_trainers_of_a_script(box, way, if_exists):
    box.train(profiler("always"), f"if_exists={if_exists}", program=python("workers.py", way))
    assert (folders(box), sorted(steps_in(box))) == (FOLDERS, [3, 4, 5])
    assert [len(box.merged(name).steps()) for name in FOLDERS] == steps_in(box)


def test_a_worker_finds_its_folder_in_the_next_launch(box):
    command = observed(python("workers.py", "processes"), "if_exists=resume")
    assert box.run(*command).stdout == "[0, 0, 0]\n"
    first = steps_in(box)
    box.run(*command)
    assert steps_in(box) == [2 * steps for steps in first]


def test_a_pool_whose_config_is_refused_does_not_hang(box):
    box.write("file", "")
    command = python("workers.py", "pool")
    errors = box.train(profiler(), "output_dir=file", program=command, status=1).stderr
    assert "looptap has refused its config" in errors


def test_the_stages_of_a_shell_and_the_report_on_them(box):
    script = "loops plain 3 && loops plain 3 && loops plain 5"
    flags = ["--children", "--set", "output_dir=.", "--set", "run_name=r"]
    errors = box.run("looptap", "run", *flags, "--", "sh", "-c", script).stderr
    assert (folders(box), steps_in(box)) == (FOLDERS, [3, 3, 5])
    assert f"this one's is {box / 'r.trainer3'}" in errors
    for name in FOLDERS:
        others = [str(box / other) for other in FOLDERS if other != name]
        report = box.run("looptap", "report", f"{name}/", "--json")
        assert json.loads(report.stdout)["other_trainers"] == others
        assert all(f"has {other}\n" in report.stderr for other in others)


def test_the_built_in_config_goes_beside_an_earlier_or_a_running_job(box):
    with box.start(profiler(NEVER, **UNTIL_STOPPED)) as job:
        box.status()
        box.run(*observed(["loops", "plain", 3]))
        box.stop(job)
    box.run(*observed(["loops", "plain", 4]))
    assert steps_in(box)[1:] == [3, 4]


def test_a_folder_that_merely_has_such_a_name_is_left_alone(box):
    box.train(profiler(batches=2), "run_name=r.trainer2")
    shell(box, profiler(), "scripted_loop; scripted_loop", "if_exists=overwrite")
    assert steps_in(box) == [8, 2, 8]


def test_paths_without_the_run_name_are_set_apart_too(box):
    names = {"folder": "traces", "merged_trace_artifact_name": "all.json"}
    config = profiler("always", [{"json": names}]) | {"stores": [{"folder": {"root": "store"}}]}
    config["callbacks"] = [{"checkpoint": {"every": 5, "folder": "saved"}}]
    script = f"{stage('a', 'steps=5')} && {stage('b', 'steps=10')}"
    shell(box, config, script, "if_exists=overwrite")
    assert {"checkpoint_5.pt", "trainer2/checkpoint_10.pt"} <= set(box.files("saved"))
    assert {"node0.json", "trainer2/node0.json"} <= set(box.files("traces"))
    assert {"all.json", "all.trainer2.json"} <= set(box.files("store"))


def test_each_trainer_gets_its_own_report_and_all_share_the_sheet(box):
    callbacks = [{"report": {"filename": "page.html"}}, {"sheet": {"filename": "all.csv"}}]
    shell(box, {"callbacks": callbacks}, "scripted_loop; scripted_loop", "if_exists=overwrite")
    assert {path.name for path in box.folder.glob("*.html")} == {"page.html", "page.trainer2.html"}
    assert [path.name for path in box.folder.glob("*.csv")] == ["all.csv"]


def test_the_ranks_of_a_stage_share_its_folder(box):
    ranks = "for r in 1 0; do RANK=$r WORLD_SIZE=2 scripted_loop || exit; done"
    shell(box, profiler(), f"scripted_loop; {ranks}; {ranks}")
    assert [(box / name / "steps.rank1.jsonl").exists() for name in FOLDERS] == [False, True, True]
    assert steps_in(box) == [8, 8, 8]


@pytest.mark.parametrize("way", ["resume", "requeue"])
def test_each_stage_resumes_from_its_own_checkpoint_in_any_order(box, way):
    def launch(script, count, **options):
        if way == "resume":
            return shell(box, SAVING, script, "if_exists=resume", **options)
        return shell(box, SAVING, script, SLURM_JOB_ID=7, SLURM_RESTART_COUNT=count, **options)

    launch(f"{stage('a', 'kill_at=7')}; {stage('b', 'kill_at=12')}; true", 0)
    again = launch(f"{stage('b')} && {stage('a')}", 1)
    assert (
        0
        < again.stderr.index("r.trainer2/checkpoint_10.pt")
        < again.stderr.index("r/checkpoint_5.pt")
    )
    assert again.stdout == 2 * box.run("scenarios", "resumable").stdout


def test_a_trainer_that_cannot_be_known_resumes_nothing(box):
    shell(box, SAVING, f"{stage('a')}; {stage('b')}", "if_exists=resume")
    errors = shell(box, SAVING, stage("c"), "if_exists=resume").stderr
    assert ("resumed" in errors, "It starts anew" in errors) == (False, True)


def test_a_named_worker_is_found_whatever_its_arguments(box):
    def launch(*stages):
        script = "; ".join(f"LOOPTAP_WORKER={name} {command}" for name, command in stages)
        return shell(box, SAVING, script, "if_exists=resume").stderr

    launch(("x", stage("a", "steps=5")), ("y", stage("b", "steps=10")))
    assert "r.trainer2/checkpoint_10.pt" in launch(("y", stage("c")))


def test_equal_commands_side_by_side_never_take_each_others_folders(box):
    config = profiler(NEVER, **UNTIL_STOPPED)
    wait = "until [ -e r.trainer2/control/rank0.json ]; do sleep 0.05; done"
    shell(box, config, f"scripted_loop & scripted_loop & {wait}; touch stop; wait")
    assert "It starts anew" in box.train(profiler(), "if_exists=resume").stderr
    assert folders(box) == FOLDERS


def test_a_command_that_is_tried_again_resumes(box):
    result = shell(box, SAVING, f"{stage('a', 'kill_at=7')} || {stage('a')}", "if_exists=resume")
    assert (folders(box), "checkpoint_5.pt" in result.stderr) == (["r"], True)


def agent(name, rank, size):
    """The variables of a worker that torchrun starts on a node of its own."""
    logs = {"TORCHELASTIC_ERROR_FILE": f"/logs/job_{name}/attempt_0/0/error.json"}
    job = {"TORCHELASTIC_RUN_ID": "job", "TORCHELASTIC_RESTART_COUNT": 0}
    return as_rank(rank, size) | {"LOCAL_RANK": 0, "LOCAL_WORLD_SIZE": 1} | logs | job


def test_a_node_that_joins_as_rank_0_learns_of_the_restart_from_the_survivor(box):
    config = profiler("always", **UNTIL_STOPPED) | {"if_exists": "overwrite"}
    with box.start(config, **agent("old", 0, 1)):
        box.status()
    box.write("r/resolved_config.yaml", "# the first attempt's")
    with (
        box.start(config, **agent("new", 0, 2)) as joined,
        box.start(config, name="b", LOOPTAP_SET="run_name=r", **agent("old", 1, 2)) as survivor,
    ):
        wait_for((box / "r/resolved_config_1.yaml").exists, 30)
        box.stop(survivor)
        box.stop(joined)
    assert folders(box) == ["r"]
    assert (box / "r/resolved_config.yaml").read_text() == "# the first attempt's"
