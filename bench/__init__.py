"""The benchmark: workloads, peers, and timing on pytest-benchmark."""

from alphabar.bench.launch import run

__all__ = ["run"]
