"""raygest's command on a Ray that claims GPUs. Ray hands them out, and CPUs do the work.

Each fold's cards.txt says which cards it was given, and what share. On a share, a fold whose
name is in TOO_LARGE runs out of memory.
"""

import os
import subprocess
import sys
from pathlib import Path

from raygest.cli import main


def with_pretended_gpus(*arguments, env):
    command = [sys.executable, __file__, *map(str, arguments)]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def pretend():
    """Ray sends the functions of a script by value, so these reach the other processes."""
    from raygest.distributed import nodes, tune
    from raygest.distributed.placement import GIB

    too_large = os.environ.get("TOO_LARGE", "").split()

    def train_loop(config):
        import ray
        import torch

        from raygest.distributed import worker
        from raygest.errors import OutOfMemory

        work = config["work"]

        def take_gpu(share):
            with Path(work.folder, "cards.txt").open("a") as cards:
                print(*ray.get_gpu_ids(), share, file=cards)
            if share < 1 and work.name in too_large:
                raise OutOfMemory("too little memory")
            return torch.device("cpu")

        worker._take_gpu = take_gpu
        worker.work_on(work, config["placement"])

    def pretending_trial(config, works, placement):
        from raygest.distributed import train, tune

        train._train_loop = train_loop
        tune.train_fold_trial(config, works, placement)

    nodes._probe_gpu = lambda: (80 * GIB, "")
    tune.train_fold_trial = pretending_trial


if __name__ == "__main__":
    from raygest.distributed import environment

    environment.prepare()
    pretend()
    main()
