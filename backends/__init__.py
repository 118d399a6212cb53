"""The diffusion maths, written once, on the arrays of NumPy, PyTorch, JAX or TensorFlow.

Importing this package imports no framework: each is imported when its backend is asked for.
"""

from alphabar.backends import schedules
from alphabar.backends.adapters import BACKENDS, get_backend
from alphabar.backends.adapters.base import DTYPES, Backend, to_numpy
from alphabar.backends.diffusion import Diffusion
from alphabar.backends.elbo import Elbo
from alphabar.backends.flow import Flow

__all__ = [
    "BACKENDS",
    "DTYPES",
    "Backend",
    "Diffusion",
    "Elbo",
    "Flow",
    "get_backend",
    "schedules",
    "to_numpy",
]
