"""Benchmarks of raygest beside the best stock alternative."""

import os

from raygest.distributed import environment

# Before torch loads, so that the baselines get huge pages too.
os.environ.update(environment.WORKERS)
