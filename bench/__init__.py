"""The benchmark: workloads, peers, and timing on pytest-benchmark."""

from alphabar.bench.launch import run
from alphabar.bench.workloads import Selection

__all__ = ["Selection", "run"]
