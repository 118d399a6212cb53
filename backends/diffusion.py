"""`Diffusion`: every operation, on one schedule and one backend."""

from alphabar.backends.reverse import Reverse
from alphabar.backends.terms import Terms


class Diffusion(Reverse, Terms):
    """DDPM and DDIM on the arrays of one framework."""
