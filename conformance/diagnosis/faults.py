"""The kinds of fault. To add one, add an entry: its id, what it means, and how it changes a formula.

Where two mutations give the same numbers, the earlier one is named. A kind with no mutations is found by
its behaviour, in the check that its text names.
"""

from dataclasses import dataclass

import numpy as np

from .changes import alpha_bar_at, guarded, half_tables, noisy, shifts, terms
from .mutations import Mutation, table


@dataclass(frozen=True)
class Fault:
    id: str
    summary: str
    advice: str
    mutations: tuple[Mutation, ...] = ()
    in_any_term: bool = False  # in an ELBO term it is named itself, not as "wrong-kl"


# Large ones in every size would fit almost any small error.
_GUARDS = (
    *(10.0**power for power in range(-8, 0)),
    *(n * 10.0**power for n in (5, 2, 3) for power in range(-8, -3)),
)
_GUARDED = (("quotient",), ("root", "std"), ("quotient", "root", "std"), ("variance", "variance_used"))
_VARIANCES = ("variance", "variance_used")
_NAMES = {"epsilon": "ε", "x0": "x_0", "v": "v"}

# Common slips that have no id. Far-fetched mutations below give the same numbers, so these go first.
WITHOUT_ID = (
    Mutation("the variance is β here, but β̃ elsewhere", conventions={"variance": "beta"}),
    Mutation("the variance is β̃ here, but β elsewhere", conventions={"variance": "beta_tilde"}),
    Mutation("σ² is left out of the direction √(1 − ᾱ_s − σ²)", ("direction",), lambda p: 0 * p.value),
    Mutation("the learned fraction f is used as 1 − f", ("mix",), terms(lambda f, a, b: a ** (1 - f) * b**f)),
)

FAULTS = {
    fault.id: fault
    for fault in (
        Fault(
            "log-variance-misused",
            "A log-variance is used as a variance, or exp lacks its ½.",
            "From a log-variance, σ is exp(½ log σ²).",
            (
                Mutation("exp of the log-variance lacks its ½", ("mix",), lambda p: p.value**2),
                Mutation("a log-variance stands for the variance", _VARIANCES, noisy(np.log)),
                Mutation(
                    "exp is taken of a variance, not of its logarithm", _VARIANCES, lambda p: np.exp(p.value)
                ),
                Mutation("noise is scaled by a log-variance", ("std",), noisy(np.log)),
                Mutation("noise is scaled by half a log-variance", ("std",), noisy(lambda v: np.log(v) / 2)),
                Mutation(
                    "exp is taken of a variance, not of its logarithm",
                    ("std",),
                    noisy(lambda v: np.exp(v / 2)),
                ),
                Mutation("exp is taken of a variance, not of its logarithm", ("std",), noisy(np.exp)),
            ),
            in_any_term=True,
        ),
        Fault(
            "missing-noise",
            "A stochastic step adds no noise.",
            "Add σ z in every step that does not land on clean data.",
            (
                Mutation("no noise is added", ("std",), lambda p: 0 * p.value),
                Mutation("η is ignored", ("eta",), lambda p: 0 * p.value, whole=True),
            ),
        ),
        Fault(
            "variance-for-std",
            "Noise is scaled by a variance.",
            "Scale it by the square root. Writing exp(log σ²) for exp(½ log σ²) gives the same numbers.",
            (
                Mutation(
                    "noise is scaled by the variance, not by its root", ("std",), lambda p: p.operands[0]
                ),
                Mutation("σ is η β̃, not η √β̃", ("beta_tilde",), lambda p: p.value**2),
            ),
        ),
        Fault(
            "std-for-variance",
            "A standard deviation is returned or used as a variance.",
            "`q_posterior` returns β̃, not √β̃; DDIM's direction has σ² under its root.",
            (
                Mutation(
                    "a standard deviation stands for the variance", _VARIANCES, lambda p: np.sqrt(p.value)
                ),
                Mutation("the root is taken of a standard deviation", ("std",), lambda p: np.sqrt(p.value)),
                Mutation("√β̃ stands for β̃", ("beta_tilde",), lambda p: np.sqrt(p.value)),
            ),
            in_any_term=True,
        ),
        Fault(
            "eta-power",
            "η stands for η², or the reverse.",
            "σ = η √β̃. If η is meant to scale the variance, declare {'eta': 'variance'}.",
            (
                Mutation(
                    "η stands for η²",
                    ("eta",),
                    lambda p: np.sqrt(p.value),
                    if_everywhere="If η is meant to scale the variance, declare {'eta': 'variance'}",
                ),
                Mutation("η² stands for η", ("eta",), lambda p: p.value**2),
            ),
        ),
        Fault(
            "linear-variance-mix",
            "A learned variance is interpolated linearly, not in logs.",
            "σ² = exp(f log β + (1 − f) log β̃).",
            (
                Mutation(
                    "β and β̃ are mixed linearly, not in logs",
                    ("mix",),
                    terms(lambda f, a, b: f * a + (1 - f) * b),
                ),
                Mutation(
                    "√β and √β̃ are mixed linearly, not in logs",
                    ("mix",),
                    terms(lambda f, a, b: (f * np.sqrt(a) + (1 - f) * np.sqrt(b)) ** 2),
                ),
            ),
            in_any_term=True,
        ),
        Fault(
            "swapped-weights",
            "The two weights of eq 4 or eq 7 are exchanged.",
            "At the first step, nearly all the weight is on x_0.",
            (
                Mutation(
                    "the two weights are exchanged", ("weights",), terms(lambda a, x, b, y: b * x + a * y)
                ),
            ),
        ),
        Fault(
            "prediction-mixup",
            "ε, x_0 and v are confused, or a conversion has the wrong sign.",
            "The prediction type is never detected: declare it, as in {'prediction': 'v'}.",
            (
                *(
                    Mutation(
                        f"the model's output is read as {name}. "
                        f"If that is meant, declare {{{{'prediction': '{key}'}}}}",
                        conventions={"prediction": key},
                    )
                    for key, name in _NAMES.items()
                ),
                Mutation("the model's output is used as it is", ("prediction",), lambda p: p.operands[0]),
                *(
                    Mutation(f"a conversion between ε, x_0 and v {text}", ("conversion",), terms(combine))
                    for text, combine in (
                        ("has a wrong sign", lambda a, x, b, y: a * x - b * y),
                        ("has a wrong sign", lambda a, x, b, y: b * y - a * x),
                        ("has the wrong sign", lambda a, x, b, y: -a * x - b * y),
                        ("has its weights exchanged", lambda a, x, b, y: abs(b) * x + np.sign(b) * a * y),
                        ("has its arguments exchanged", lambda a, x, b, y: a * y + b * x),
                        ("is left out", lambda a, x, b, y: x + 0 * a),
                        ("is left out", lambda a, x, b, y: y + 0 * b),
                    )
                ),
            ),
            in_any_term=True,
        ),
        Fault(
            "missing-root",
            "A weight of the mean lacks its square root, or has one too many.",
            "Compare each factor with the equation: ᾱ, α and 1 − ᾱ appear both with and without a root.",
            (
                Mutation("a square root is missing", ("root", "std"), lambda p: p.operands[0]),
                Mutation("a square root is taken twice", ("root",), lambda p: np.sqrt(p.value)),
                Mutation(
                    "a denominator has a root too many", ("quotient",), terms(lambda a, b: a / np.sqrt(b))
                ),
                Mutation("β has a root too many", ("beta",), lambda p: np.sqrt(p.value)),
                Mutation("a weight has a root too many", ("quotient",), lambda p: np.sqrt(p.value)),
                Mutation("1 − ᾱ has a root too many", ("ab_t", "ab_s"), lambda p: 1 - np.sqrt(1 - p.value)),
            ),
        ),
        Fault(
            "alpha-for-alpha-bar",
            "α_t stands where ᾱ_t belongs, as when DDIM's α is read as DDPM's.",
            "DDIM's α_t is the running product, which DDPM calls ᾱ_t.",
            (
                table(
                    "α stands where ᾱ belongs", lambda k, level: 1 - k.schedule.beta[level], ("ab_t", "ab_s")
                ),
            ),
        ),
        Fault(
            "alpha-bar-for-alpha",
            "ᾱ_t stands where α_t belongs, or DDIM's α is multiplied up again.",
            "From DDIM's table a, DDPM's α_t is a_t / a_{t−1}; the table is already a product.",
            (
                Mutation(
                    "ᾱ stands where α belongs",
                    ("alpha", "beta"),
                    lambda p: alpha_bar_at(p, p.k.t) if p.site == "alpha" else 1 - alpha_bar_at(p, p.k.t),
                ),
                table("ᾱ is multiplied up again", lambda k, level: np.cumprod(k.schedule.alpha_bar)[level]),
            ),
        ),
        Fault(
            "shifted-table",
            "A table is read at t ± 1, in all factors or in one, or ᾱ_prev is padded wrongly.",
            "ᾱ before the first step is 1. If steps do not count from 0, declare `first_step`.",
            tuple(shifts()),
        ),
        Fault(
            "wrong-landing",
            "A step lands elsewhere than on the next entry of its own list.",
            "Take the landing from the list itself: t − T // N matches it only for some spacings and N.",
            (
                Mutation(
                    "a stride uses the α or β of a single step",
                    ("alpha", "beta"),
                    lambda p: p.k.schedule.beta[p.k.t] if p.site == "beta" else 1 - p.k.schedule.beta[p.k.t],
                ),
                Mutation(
                    "a stride uses ᾱ of the step just below",
                    ("ab_s",),
                    lambda p: alpha_bar_at(p, abs(p.k.t - 1)),
                ),
            ),
        ),
        Fault(
            "low-precision-table",
            "ᾱ is rounded to 16 bits before 1 − ᾱ is formed.",
            "Near 1, bfloat16 has a spacing of 0.004. Form the weights in float32, and round them last.",
            tuple(half_tables()),
        ),
        Fault(
            "guard-epsilon",
            "A constant added against division by zero is large enough to change the result.",
            "1 − ᾱ is as small as 1e-4, and never zero at a step. Remove the guard, or keep it to 1e-8.",
            (
                *(
                    Mutation("a guard of {size:g} is added", sites, guarded(np.add), sizes=_GUARDS)
                    for sites in _GUARDED
                ),
                *(
                    Mutation("a floor of {size:g} is applied", sites, guarded(np.maximum), sizes=_GUARDS)
                    for sites in _GUARDED
                ),
                Mutation(
                    "a guard of {size:g} is added to a root",
                    ("root", "std"),
                    lambda p: p.value + p.size,
                    sizes=_GUARDS,
                ),
                Mutation(
                    "a guard of {size:g} is added to ᾱ",
                    ("ab_t", "ab_s"),
                    lambda p: p.value + p.size,
                    sizes=_GUARDS,
                ),
                Mutation(
                    "ᾱ is kept above {size:g}",
                    ("ab_t", "ab_s"),
                    lambda p: np.maximum(p.value, p.size),
                    sizes=_GUARDS,
                ),
                Mutation(
                    "a guard of {size:g} is added to 1 − ᾱ",
                    ("ab_t", "ab_s"),
                    lambda p: p.value - p.size,
                    sizes=_GUARDS,
                ),
            ),
        ),
        Fault(
            "last-step-noise",
            "A step that lands on clean data adds noise.",
            "Test whether the step lands on clean data, not whether t is 0: a list need not end on 0.",
        ),
        Fault(
            "wrong-noise",
            "Noise is not standard normal, is shared across the batch, or repeats between steps.",
            "Draw a new normal number for every element of every step; in JAX, split the key each time.",
        ),
        Fault(
            "wrong-label",
            "The model is told another step than the level of its input.",
            "After respacing, tell the model the original step, not its place in the shorter list.",
        ),
        Fault(
            "bad-timesteps",
            "The list has the wrong length, order or range, repeats, or starts below every named spacing.",
            "Build it from N integers, not a float range, and refuse an N that the spacing cannot serve.",
        ),
        Fault(
            "wrong-schedule",
            "A named schedule is not its formula, or β lies outside (0, 1].",
            "Look at the end points and for integer division. Declare other parameters with the name.",
        ),
        Fault(
            "not-finite",
            "NaN or infinity where the value is defined, with no more specific cause.",
            "Most often 1 − ᾱ_s − σ² is rounded to just below zero. Clamp it at zero before the root.",
        ),
        Fault(
            "wrong-broadcast",
            "Per-row steps meet the wrong axis, or one row's step serves all.",
            "Reshape table entries to (batch, 1, ..., 1). Code for one rank can declare `data_rank`.",
        ),
        Fault(
            "mutates-state",
            "A call changes its inputs, or the results of later calls.",
            "Look for in-place operations, and for a table that is cast to the data's dtype and stored back.",
        ),
        Fault(
            "wrong-prior",
            "L_T is wrong or left out.",
            "It has a part from the mean and a part from the variance.",
        ),
        Fault(
            "wrong-kl",
            "An L_{t−1} has the wrong weight, direction or variance part.",
            "The KL is from the true posterior to the model: the model's variance divides the squared error.",
        ),
        Fault(
            "wrong-loss-weight",
            "An ELBO or min-SNR weight does not fit the prediction type, or takes max for min.",
            "From the weight for x_0, divide by SNR for ε, and by SNR + 1 for v.",
        ),
        Fault(
            "wrong-decoder",
            "L_0 has the wrong bin width or outer bins.",
            "A bin is x_0 ± 1/255, and those at ±1 are open-ended. A Gaussian decoder must be declared.",
        ),
        Fault(
            "dropped-telescope",
            "The marginals of eq 53 are cancelled inside each term, losing eq 54's remainder.",
            "They cancel between neighbouring terms, and leave log q(x_1 | x_0) − log q(x_T | x_0).",
        ),
    )
}
