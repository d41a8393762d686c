"""workers.py WAY: trains three models, in processes of multiprocessing's or in turn."""

import multiprocessing
import sys

import quick_torch  # noqa: F401
import torch


def train(steps, barrier=None):
    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for step in range(steps):
        optimizer.zero_grad()
        model(torch.ones(4)).square().sum().backward()
        optimizer.step()
        if step == 0 and barrier is not None:
            barrier.wait(120)
    return steps


def train_in_a_run(steps):
    import looptap

    with looptap.Run():
        train(steps)


if __name__ == "__main__":
    torch.optim.SGD([torch.nn.Parameter(torch.ones(1))])  # the slow imports, once for all workers
    forking = multiprocessing.get_context("fork")
    if sys.argv[1] == "processes":
        barrier = forking.Barrier(3)
        workers = [forking.Process(target=train, args=(steps, barrier)) for steps in (3, 4, 5)]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
        print([worker.exitcode for worker in workers])
    elif sys.argv[1] == "pool":
        pool = forking.Pool(2, maxtasksperchild=1)
        print(pool.map_async(train, (3, 4, 5), chunksize=1).get(120))
        pool.close()
        pool.join()
    else:
        for steps in (3, 4, 5):
            train_in_a_run(steps)
