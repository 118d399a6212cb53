"""One list of backends drives every test here. Those that are not installed are skipped."""

import numpy as np
import pytest

from alphabar.backends import BACKENDS, get_backend


@pytest.fixture(params=BACKENDS)
def backend(request):
    pytest.importorskip(request.param)
    return get_backend(request.param)


@pytest.fixture
def compiling_backend(backend):
    """A backend on which `sample(compile=True)` can run."""
    if backend.name == "numpy":
        pytest.importorskip("numba")
    return backend


@pytest.fixture(params=[name for name in BACKENDS if name != "numpy"])
def framework(request):
    """A backend that traces and differentiates."""
    pytest.importorskip(request.param)
    return get_backend(request.param)


@pytest.fixture
def random():
    return np.random.default_rng(0)
