from pathlib import Path

import pytest

from alphabar.conformance.entry import reopen


@pytest.fixture(scope="session")
def data():
    """Files that version 0.1 wrote. They must keep opening, so they are never written again."""
    return Path(__file__).with_name("data")


@pytest.fixture
def everything(data):
    """A subject that conforms, one that fails, and one that cannot be loaded."""
    return reopen(data / "report-format-1.json")


@pytest.fixture
def report(everything):
    """The first two of those."""
    everything.subjects.pop()
    return everything
