"""The data-parallel example under the real torchrun, on loopback."""

import re
from concurrent.futures import ThreadPoolExecutor

from harness import ROOT, free_port

EXAMPLE = ROOT / "examples/data_parallel/config.yaml"


def torchrun(box, *settings, nodes=1, restarts=0, wrapper=()):
    """Two ranks on each node. Gives what they all print."""
    meeting = ["--master-addr=127.0.0.1", f"--master-port={free_port()}", f"--nnodes={nodes}"]

    def node(rank):
        launcher = [
            ROOT / ".dev/env/bin/torchrun",
            *meeting,
            f"--node-rank={rank}",
            "--nproc-per-node=2",
            f"--max-restarts={restarts}",
        ]
        program = ["--no-python", *wrapper, "data_parallel", EXAMPLE, *settings]
        return box.run(*launcher, *program, timeout=300, GLOO_SOCKET_IFNAME="lo").stdout

    with ThreadPoolExecutor() as pool:
        return "".join(pool.map(node, range(nodes)))


def weights_of(output):
    assert all(float(loss) < 0.05 for loss in re.findall(r"loss ([\d.]+)", output))
    return re.findall(r"weights (\S+)", output)
