import os

from raygest.distributed import environment

os.environ.update(
    environment.WORKERS
)  # Before torch loads, so that the baselines get huge pages too.
