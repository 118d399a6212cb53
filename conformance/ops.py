"""The operations that a subject may have: one entry each, read by everything else."""

from collections.abc import Callable
from dataclasses import dataclass

from .oracle import elbo, steps
from .oracle.arithmetic import Number

_CLIP = ("clip", "dynamic_quantile", "dynamic_max")
_DDIM = ("prediction", *_CLIP, "clipped_epsilon", "final_alpha_bar")


@dataclass(frozen=True)
class Op:
    name: str
    requirement: str
    equation: str
    formula: Callable[..., Number]
    arrays: tuple[str, ...] = ()  # its floating-point arguments
    others: tuple[str, ...] = ("t",)  # the other arguments that a method may name
    conventions: tuple[str, ...] = ()  # those that can change its value
    per_row: bool = False  # its result is one number a row
    cancels: bool = False  # its textbook form loses digits (TOL-4)
    fallback: str | None = None  # the diagnosis of any wrong value in it that has no better one

    @property
    def is_step(self) -> bool:
        return "s" in self.others


_STEP = ("t", "s", "steps")
_LOOP = ("prediction", "variance", *_CLIP, "clipped_epsilon", "final_clip")

OPS = {
    op.name: op
    for op in (
        Op("betas", "SCHED-1", "β_t = 1 − ᾱ_t / ᾱ_{t−1} (DDIM appendix C.2)", lambda k: k.beta, per_row=True),
        Op("alpha_bars", "MAP-1", "ᾱ_t = (1 − β_1) ⋯ (1 − β_t), DDIM's α_t", lambda k: k.ab_t, per_row=True),
        Op(
            "q_sample",
            "FWD-2",
            "x_t = √ᾱ_t x_0 + √(1 − ᾱ_t) ε (DDPM eq 4)",
            steps.q_sample,
            ("x0", "noise"),
        ),
        Op(
            "forward_transition",
            "FWD-1",
            "x_t = √α_t x_{t−1} + √β_t ε (DDPM eq 2, DDIM eq 3)",
            steps.forward_transition,
            ("x_s", "noise"),
        ),
        Op("v_target", "PRED-1", "v = √ᾱ_t ε − √(1 − ᾱ_t) x_0", steps.v_target, ("x0", "noise")),
        Op(
            "q_posterior",
            "POST-1",
            "μ̃ = (√ᾱ_{t−1} β_t x_0 + √α_t (1 − ᾱ_{t−1}) x_t) / (1 − ᾱ_t), "
            "β̃ = β_t (1 − ᾱ_{t−1}) / (1 − ᾱ_t) (DDPM eq 7)",
            steps.q_posterior,
            ("x0", "x_t"),
            conventions=("first_variance",),
        ),
        Op(
            "ddpm_step",
            "DDPM-1",
            "x_s = μ̃(x_t, x̂_0) + σ z, with no noise on clean data (DDPM eq 7 and algorithm 2)",
            steps.ddpm_step,
            ("x_t", "output", "noise", "fraction"),
            _STEP,
            ("prediction", "variance", *_CLIP),
        ),
        Op(
            "noiseless_ddpm_step",
            "DDPM-1",
            "x_s = μ̃(x_t, x̂_0) (DDPM eq 7)",
            steps.ddpm_mean,
            ("x_t", "output"),
            _STEP,
            ("prediction", *_CLIP),
        ),
        Op(
            "ddim_step",
            "DDIM-1",
            "x_s = √ᾱ_s x̂_0 + √(1 − ᾱ_s − σ²) ε̂ + σ z, σ = η √β̃ (DDIM eqs 12 and 16)",
            steps.ddim_step,
            ("x_t", "output", "noise"),
            (*_STEP, "eta"),
            (*_DDIM, "eta"),
        ),
        Op(
            "ddim_inversion_step",
            "DDIM-2",
            "x_s = √ᾱ_s x̂_0 + √(1 − ᾱ_s) ε̂, with s above t (DDIM eq 12 at η = 0)",
            steps.ddim_inversion_step,
            ("x_t", "output"),
            _STEP,
            _DDIM,
        ),
        Op(
            "prior_term",
            "ELBO-1",
            "L_T = ½ (ᾱ_T x_0² − ᾱ_T − log(1 − ᾱ_T)) (DDPM eq 5)",
            elbo.prior_term,
            ("x0",),
            (),
            ("units",),
            per_row=True,
            cancels=True,
            fallback="wrong-prior",
        ),
        Op(
            "vlb_term",
            "ELBO-2",
            "L_{t−1} = KL(q(x_{t−1} | x_t, x_0) ‖ p(x_{t−1} | x_t)), L_0 = −log p(x_0 | x_1) "
            "(DDPM eqs 5 and 13)",
            elbo.vlb_term,
            ("x0", "x_t", "output", "fraction"),
            conventions=(
                *("prediction", "variance", "elbo_clip", *_CLIP[1:], "units"),
                *("decoder", "decoder_variance", "cdf", "bin_floor", "data_range"),
            ),
            per_row=True,
            cancels=True,
            fallback="wrong-kl",
        ),
        Op(
            "loss_weight",
            "ELBO-4",
            "w = c² / 2σ² (c is eq 7's weight of x_0) or min(SNR, γ); over SNR for ε, over SNR + 1 for v",
            elbo.loss_weight,
            conventions=("prediction", "weighting", "variance", "snr_gamma"),
            per_row=True,
            fallback="wrong-loss-weight",
        ),
        Op(
            "path_terms",
            "PATH-1",
            "W = log p(x_{0:T}) − log q(x_{1:T} | x_0) = eq 53 = eq 54 (Luo 2022)",
            elbo.path_terms,
            ("path", "means", "variances"),
            (),
            per_row=True,
            cancels=True,
        ),
    )
}
TABLES = ("betas", "alpha_bars")

# Methods that run a sampler. Each call of the model is a row of a case, which a `Method` predicts.
LOOPS = {
    name: Op(name, requirement, equation, steps.ddim_step, (), (*_STEP, "eta"), _LOOP)
    for name, requirement, equation in (
        ("sample", "LOOP-1", "each step is its method's, from the level that the model is told to the next"),
        (
            "partial_sample",
            "LOOP-2",
            "x_0 is noised to the level of the first label, and the run goes on from there",
        ),
        (
            "inversion_loop",
            "LOOP-3",
            "each step rises from one level to the next, and is labelled with one of the two",
        ),
    )
}
# Every method of the contract, with the arguments that it may name.
ARGUMENTS = {op.name: (*op.arrays, *op.others) for op in OPS.values() if op.name not in TABLES} | {
    "timesteps": ("steps",),
    "noise_level": ("t",),
    "training_loss": ("model", "x0", "t", "noise"),
    "bits_per_dim": ("model", "x0"),
    "sample": ("model", "shape", "steps", "eta", "start_noise", "step_noise"),
    "partial_sample": ("model", "x0", "steps", "strength", "eta", "start_noise", "step_noise"),
    "inversion_loop": ("model", "x0", "steps"),
}


def needed_by(method: str) -> set[str]:
    """The arguments without which a method is not complete."""
    optional = {"noise", "fraction", "steps", "eta", "start_noise", "step_noise"}
    return (
        set(ARGUMENTS[method])
        - optional
        - {"t" if method in ("ddim_inversion_step", "training_loss") else "s"}
    )


# Requirements and equations of the checks that are not a formula's value.
OTHER_CHECKS = {
    **{name: (op.requirement, op.equation) for name, op in LOOPS.items()},
    "noise_level": ("LEVEL-1", "a label stands for α and σ of x = α x_0 + σ ε"),
    "laws": ("LAW-1", "each input has the signal and the noise of its label, and the run ends on clean data"),
    "training_loss": (
        "TRAIN-2",
        "the loss is least where the model returns the target of its prediction type",
    ),
    "drawn steps": ("TRAIN-4", "the steps that are drawn reach both ends of the table"),
    "bits_per_dim": ("ELBO-5", "−ELBO = L_T + Σ L_{t−1} + L_0, in bits for each dimension (DDPM eq 5)"),
    "schedule": ("SCHED-2", "β_t is its named formula, and lies in (0, 1]"),
    "timesteps": ("TIME-2", "N different steps in range, descending"),
    "bayes": ("POST-2", "q(x_{t−1} | x_t, x_0) q(x_t | x_0) = q(x_t | x_{t−1}) q(x_{t−1} | x_0)"),
    "state": ("CALL-2", "a call changes neither its inputs nor the results of later calls"),
    "arrays": (
        "CALL-1",
        "a result has the data's shape and dtype, and each row depends on its own step alone",
    ),
    "noise": ("CALL-3", "noise is standard normal, and independent between elements, rows and steps"),
    "protocol": ("PROTO-1", "each request gets one line of JSON in reply"),
    "constructor": ("SCHED-1", "any β in (0, 1] is a schedule"),
}


def requirement_of(name: str) -> tuple[str, str]:
    """The id and the equation behind a check."""
    return (OPS[name].requirement, OPS[name].equation) if name in OPS else OTHER_CHECKS[name]
