"""The benchmark's items: one for each workload, and one for the samplers' accuracy."""

from typing import Any

import pytest

from alphabar.bench import accuracy
from alphabar.bench.timing import Bench, Clock
from alphabar.bench.workloads import Workload


@pytest.mark.benchmark(timer=Clock.read)
def test_speed(workload: Workload, bench: Bench, benchmark: Any) -> None:
    row = bench.measure(workload, benchmark)
    if row.status == "unsupported":
        pytest.skip(row.message)
    if row.status != "conforms":
        pytest.fail(row.message, pytrace=False)


def test_accuracy(bench: Bench) -> None:
    if not bench.selection.wants_accuracy:
        pytest.skip("other jobs were asked for")
    bench.results.accuracy = curves = list(accuracy.curves())
    assert all(curve.errors[-1] < curve.errors[0] for curve in curves if curve.sampler != "lcm")
