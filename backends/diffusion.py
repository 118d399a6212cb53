"""`Diffusion`: every operation, on one schedule and one backend."""

from alphabar.backends.elbo import Bound
from alphabar.backends.sampling import Sampling


class Diffusion(Sampling, Bound):
    """DDPM and DDIM on the arrays of one framework: single operations, the sampling loop and the ELBO.

        d = Diffusion(betas, backend="numpy", dtype="float32", device="cpu", **conventions)

    `betas` is β_1..β_T. The conventions, with their defaults first:

        prediction        "epsilon", "x0", "v"
        variance          "beta_tilde", "beta", "learned_range", "learned"
        clip              None, a bound, (low, high), "dynamic" (with dynamic_quantile, dynamic_max)
        clipped_epsilon   "rederived", "kept"
        final_alpha_bar   "one", "first"
        spacing           "trailing", "leading", "linspace", "quadratic" (with offset 0 or 1)
        decoder           "8bit", "gaussian"
        decoder_variance  "beta_1", "beta_tilde_2"
        weighting         "elbo", "min_snr" (with snr_gamma)

    Steps count from 0, and clean data is step −1. Arrays have shape (batch, ...), and a step is one
    integer or one for each row.
    """
