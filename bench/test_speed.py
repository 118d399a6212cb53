"""The one benchmark item, run once for each workload."""

from typing import Any

import pytest

from alphabar.bench.timing import Bench, Clock
from alphabar.bench.workloads import Workload


@pytest.mark.benchmark(timer=Clock.read)
def test_speed(workload: Workload, bench: Bench, benchmark: Any) -> None:
    row = bench.measure(workload, benchmark)
    if row.status == "unsupported":
        pytest.skip(row.message)
    if row.status != "conforms":
        pytest.fail(row.message, pytrace=False)
