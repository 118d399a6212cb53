"""The kinds of fault. To add one, add an entry: its id, what it means, and how it changes a formula.

Where two mutations give the same numbers, the earlier one is named. A kind with no mutations is found by
its behaviour, in the check that its text names.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ..conventions import NAMES
from ..oracle.mutations import Mutation, table
from .changes import (
    alpha_bar_at,
    guarded,
    half_tables,
    noise_ratio,
    noisy,
    of_both_levels,
    of_operand,
    shifts,
    terms,
)


@dataclass(frozen=True)
class Fault:
    id: str
    summary: str
    advice: str
    mutations: tuple[Mutation, ...] = ()
    in_any_term: bool = False  # in an ELBO term it is named itself, not as "wrong-kl"
    in_any_method: bool = False  # it is looked for in every sampler, not only in DDPM and DDIM


# Large ones in every size would fit almost any small error.
_GUARDS = (
    *(10.0**power for power in range(-8, 0)),
    *(n * 10.0**power for n in (5, 2, 3) for power in range(-8, -3)),
)
_GUARDED = (("quotient",), ("root", "std"), ("quotient", "root", "std"), ("variance", "variance_used"))
_VARIANCES = ("variance", "variance_used")

# Common slips that have no id. Far-fetched mutations below give the same numbers, so these go first.
WITHOUT_ID = (
    Mutation("the variance is β here, but β̃ elsewhere", conventions={"variance": "beta"}),
    Mutation("the variance is β̃ here, but β elsewhere", conventions={"variance": "beta_tilde"}),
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
            in_any_method=True,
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
                    for key, name in NAMES.items()
                    if "edm" not in key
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
            in_any_method=True,
        ),
        Fault(
            "wrong-direction",
            "DDIM's weight of ε̂ is not √(1 − ᾱ_s − σ²).",
            "Take ᾱ of the step that it lands on, and subtract σ² under the root.",
            tuple(
                Mutation(f"the direction {text}", ("direction",), of_operand(change))
                for text, change in (
                    ("leaves out σ²", lambda p, v: np.sqrt(1 - p.k.ab_s) + 0 * v),
                    ("adds σ² where it should subtract it", lambda p, v: np.sqrt(1 - p.k.ab_s + v)),
                    ("subtracts σ² outside the root", lambda p, v: np.sqrt(1 - p.k.ab_s) - v),
                    ("subtracts σ outside the root", lambda p, v: np.sqrt(1 - p.k.ab_s) - np.sqrt(v)),
                    ("has the wrong sign", lambda p, v: -p.value),
                    ("is left out", lambda p, v: 0 * p.value),
                )
            ),
        ),
        Fault(
            "wrong-ddim-sigma",
            "DDIM's σ is not η √((1 − ᾱ_s) / (1 − ᾱ_t)) √(1 − ᾱ_t / ᾱ_s).",
            "Both ratios are below 1. Look at which of t and s is on top in each.",
            tuple(
                Mutation(
                    f"σ² {text}",
                    ("beta_tilde",),
                    of_both_levels(change),
                )
                for text, change in (
                    ("lacks the factor (1 − ᾱ_s) / (1 − ᾱ_t)", lambda t, s: np.where(s < 1, 1 - t / s, 0)),
                    ("lacks the factor (1 − ᾱ_s) / (1 − ᾱ_t)", lambda t, s: 1 - t / s),
                    ("lacks the factor 1 − ᾱ_t / ᾱ_s", lambda t, s: (1 - s) / (1 - t)),
                    (
                        "has (1 − ᾱ_s) / (1 − ᾱ_t) upside down",
                        lambda t, s: np.where(s < 1, (1 - t) / (1 - s) * (1 - t / s), 0),
                    ),
                    ("has ᾱ_t / ᾱ_s upside down", lambda t, s: (1 - s) / (1 - t) * (s / t - 1)),
                    ("has ᾱ_s − ᾱ_t for 1 − ᾱ_t / ᾱ_s", lambda t, s: (1 - s) / (1 - t) * (s - t)),
                    (
                        "has only one of its factors under the root",
                        lambda t, s: (1 - s) / (1 - t) * (1 - t / s) ** 2,
                    ),
                    (
                        "has only one of its factors under the root",
                        lambda t, s: ((1 - s) / (1 - t)) ** 2 * (1 - t / s),
                    ),
                    ("is all the noise of the level that it lands on", lambda t, s: 1 - s + 0 * t),
                )
            ),
        ),
        Fault(
            "noise-ratio-for-std",
            "√(1/ᾱ − 1) stands where √(1 − ᾱ) belongs, or the reverse.",
            "√(1/ᾱ − 1) is √(1 − ᾱ) already divided by √ᾱ. Divide once.",
            tuple(
                Mutation(text, ("root", "std"), partial(noise_ratio, power=power))
                for text, power in (
                    ("√(1/ᾱ − 1) stands for √(1 − ᾱ)", -0.5),
                    ("√(1 − ᾱ) stands for √(1/ᾱ − 1)", 0.5),
                )
            ),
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
                    lambda p: alpha_bar_at(p, p.k.t) if p.quantity == "alpha" else 1 - alpha_bar_at(p, p.k.t),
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
                    lambda p: (
                        p.k.schedule.beta[p.k.t] if p.quantity == "beta" else 1 - p.k.schedule.beta[p.k.t]
                    ),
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
                    Mutation("a guard of {size:g} is added", quantities, guarded(np.add), sizes=_GUARDS)
                    for quantities in _GUARDED
                ),
                *(
                    Mutation("a floor of {size:g} is applied", quantities, guarded(np.maximum), sizes=_GUARDS)
                    for quantities in _GUARDED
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
            "Noise is not standard normal, is shared across the batch, or repeats between steps or calls.",
            "Draw a new normal number for every element of every step; in JAX, split the key each time.",
        ),
        Fault(
            "wrong-clipping",
            (
                "Something other than x̂_0 or the final sample is clipped, "
                "or a threshold is taken over the batch."
            ),
            "Clip x̂_0 alone, each row by itself. The state holds noise, and must be free to leave ±1.",
        ),
        Fault(
            "stops-short",
            "The run ends before it reaches clean data.",
            "Append σ = 0 to the list, and take the last step to it.",
        ),
        Fault(
            "wrong-solver-weight",
            "A step weighs its inputs otherwise than its method does.",
            (
                "Compare the step with the method's formula, "
                "above all the ratio of step lengths and the first steps."
            ),
        ),
        Fault(
            "wrong-start-scale",
            "The run starts from noise of another size than its first level has.",
            "Multiply the first draw by the first σ where the state is x / α, and give the model x itself.",
        ),
        Fault(
            "wrong-noise-level",
            "A step leaves more or less noise than the next label says.",
            "Noise that is added must replace noise that was taken out: the two variances sum to σ′². "
            "If its draws are scaled on purpose, declare `noise_scale`.",
        ),
        Fault(
            "wrong-label",
            "The model is told another step than the level of its input.",
            "Take the label and the step's length from one list. "
            "After respacing, tell the model the original "
            "step, not its place in the shorter list.",
        ),
        Fault(
            "bad-timesteps",
            "The list has the wrong length, order or range, repeats, or covers only a part of the steps.",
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
            "wrong-target",
            "A training step's loss is not least at the target of its prediction type.",
            "Draw the noise once, and make both the model's input and the target from it.",
        ),
        Fault(
            "undrawn-steps",
            "A training step draws its steps evenly, but never one at an end of the table.",
            "Draw from all T steps. The upper bound of `randint` is left out in NumPy, PyTorch and JAX.",
        ),
        Fault(
            "wrong-bound",
            "The whole bound is not the sum of its terms, each step taken once, in bits.",
            "Draw x_t at each step, hand that step to the model and to the term, and add L_T to the sum.",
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
            "A bin is x_0 ± 1/255, and those at ±1 are open-ended. "
            "Another `data_range`, or a Gaussian decoder, "
            "must be declared.",
        ),
        Fault(
            "dropped-telescope",
            "The marginals of eq 53 are cancelled inside each term, losing eq 54's remainder.",
            "They cancel between neighbouring terms, and leave log q(x_1 | x_0) − log q(x_T | x_0).",
        ),
    )
}

# What a kind of fault does to a sample, where the run gave no measure of it.
EFFECTS = {
    name: text
    for text, names in {
        "samples lose their variety, and come out flat or blurred": "missing-noise variance-for-std",
        "samples get the wrong amount of noise in each step": (
            "log-variance-misused std-for-variance eta-power linear-variance-mix wrong-ddim-sigma "
            "wrong-direction wrong-noise-level"
        ),
        "the model is shown inputs unlike those that it was trained on, which spoils samples": (
            "swapped-weights prediction-mixup missing-root alpha-for-alpha-bar alpha-bar-for-alpha "
            "noise-ratio-for-std wrong-start-scale"
        ),
        "inputs are not at the level that the model is told, so samples drift": (
            "shifted-table wrong-landing wrong-label wrong-schedule bad-timesteps"
        ),
        "the steps with the least noise, which make the fine detail, go wrong": (
            "low-precision-table guard-epsilon"
        ),
        "the finished sample has noise in it": "last-step-noise stops-short",
        "samples resemble each other, or have the wrong texture": "wrong-noise",
        "the sample, or the loss, is NaN or infinite": "not-finite",
        "a sample depends on the other rows of its batch": "wrong-broadcast",
        "a result depends on which calls came before it": "mutates-state",
        "samples lose contrast": "wrong-clipping",
        "the sampler needs more steps for the same quality, or never reaches it": "wrong-solver-weight",
        "the likelihood that is reported is wrong": "wrong-prior wrong-kl wrong-decoder dropped-telescope "
        "wrong-bound",
        "the model learns something other than what the sampler takes it to predict": "wrong-target",
        "the sampler asks the model about a step that it has never seen": "undrawn-steps",
        "training puts its effort into the wrong steps": "wrong-loss-weight",
    }.items()
    for name in names.split()
}
