"""Launchers inside one another, and scripts that export some of their variables."""

import pytest
from harness import as_rank, profiler


def srun(rank, tasks, local_rank, node, per_node):
    names = ("PROCID", "STEP_NUM_TASKS", "LOCALID", "NODEID", "STEP_TASKS_PER_NODE")
    values = (rank, tasks, local_rank, node, per_node)
    step = {"SLURM_JOB_ID": 7, "SLURM_STEP_ID": 0}
    return step | {f"SLURM_{name}": value for name, value in zip(names, values, strict=True)}


SRUN = srun(5, 8, 1, 1, "2(x4)")  # dealt out to the nodes in turn
PMI = {"PMI_RANK": 5, "PMI_SIZE": 8}
HYDRA = PMI | {"MPI_LOCALRANKID": 1, "MPI_LOCALNRANKS": 2}
CRAY = PMI | {"PMI_LOCAL_RANK": 1, "PMI_LOCAL_SIZE": 2, "PALS_NODEID": 1, "PALS_APID": "x"}


def ranks_under(box, variables):
    config = profiler(special_step=0, special="ranks")
    return box.train(config, "run_name=null", **variables).stdout.splitlines()[0]


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        (SRUN | {"WORLD_SIZE": 8}, "slurm-7-0: 5 of 8, 1 of 2 on node 1"),
        (SRUN | {"RANK": 5}, "slurm-7-0: 5 of 8, 1 of 2 on node 1"),
        (SRUN | as_rank(5, 8), "slurm-7-0: 5 of 8, 1 of 2 on node 1"),
        (SRUN | as_rank(5, 8) | {"LOCAL_RANK": 1}, "slurm-7-0: 5 of 8, 1 of 2 on node 1"),
        (SRUN | PMI, "slurm-7-0: 5 of 8, 1 of 2 on node 1"),
        (srun(2, 4, 0, 2, "1(x4)") | HYDRA, "slurm-7-0: 5 of 8, 1 of 2 on node 2"),
        (HYDRA | {"I_MPI_HYDRA_UUID": "ab", "WORLD_SIZE": 8}, "mpi-ab: 5 of 8, 1 of 2 on node 2"),
        (CRAY, "mpi-x: 5 of 8, 1 of 2 on node 1"),
        (PMI, ": 5 of 8, 5 of 8 on node 0"),
        (HYDRA | {"MPI_LOCALRANKID": 3, "MPI_LOCALNRANKS": 6}, ": 5 of 8, 3 of 6 on node 1"),
    ],
)
def test_the_ranks_and_the_node(box, variables, expected):
    assert ranks_under(box, variables).endswith(expected)


def test_without_a_job_id_the_ranks_of_one_mpiexec_share_a_name(box):
    lines = [ranks_under(box, {"PMI_RANK": rank, "PMI_SIZE": 2}) for rank in range(2)]
    assert len({line.split(":")[0] for line in lines}) == 1
