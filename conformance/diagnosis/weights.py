"""Says which weight of an affine operation is off, and by how much. It makes no guess at why."""

from dataclasses import dataclass

import numpy as np

from ..compare.comparison import Comparison
from ..conventions import Conventions
from ..dtypes import Array
from ..methods.method import History
from ..oracle.tables import FORMS, ClampedTables
from ..plan.case import NOISE_COLUMN, Case

_NAMES = {"x0": "x_0", "x_s": "x_{t−1}", "x_t": "x_t", "output": "the model's output", "noise": "the noise"}


@dataclass
class Weights:
    off: dict[str, tuple[float, float]]  # got and wanted, by input, where they differ beyond the budget
    affine: bool


def fitted(comparison: Comparison, row: int) -> Weights:
    """By least squares, on the columns that no clipping reaches."""
    answers, case = comparison.answers, comparison.case
    names = [name for name in _NAMES if name in case.inputs]
    unclipped = answers.standard_error is not None and comparison.conventions["clip"] is None
    columns = np.arange(case.columns if unclipped else 4)
    if "fraction" in case.inputs and comparison.conventions["variance"].startswith("learned"):
        columns = columns[:3]  # the noise has another weight in each column
    allowed = comparison.allowed[row, columns]
    inputs = np.array([case.inputs[name][row, columns] for name in names]).T / allowed[:, None]
    answers = np.array([answers.got[row, columns], comparison.want[row, columns]]).T / allowed[:, None]
    if not np.isfinite(answers).all():
        return Weights({}, False)
    sizes = np.maximum(abs(inputs).max(0), 1e-300)
    solved = np.linalg.lstsq(inputs / sizes, answers)[0]
    got, want = (np.where(abs(solved) < 1e-4, 0, solved) / sizes[:, None]).T
    off = {name: (got[i], want[i]) for i, name in enumerate(names) if abs(got[i] - want[i]) * sizes[i] > 1}
    return Weights(off, bool(abs(inputs @ got - answers[:, 0]).max() <= 4))


def _comparison(got: float, want: float) -> str:
    got = 0.0 if abs(got) < 1e-6 * abs(want) else got
    digits = next((n for n in range(6, 17) if f"{got:.{n}g}" != f"{want:.{n}g}"), 17)
    text = f"is {got:.{digits}g}, but should be {want:.{digits}g}"
    if not (want and np.isfinite(got) and 0 < got / want < 10):
        return text
    return f"{text} ({100 * abs(got / want - 1):.3g}% too {'large' if got / want > 1 else 'small'})"


def _bias(comparison: Comparison, column: int) -> str:
    """No one row shows it."""
    rows = comparison.biased[:, column]
    got, want = comparison.answers.got[rows], comparison.want[rows]
    if column == NOISE_COLUMN:
        what = f"the weight of the noise {_comparison(got[:, column].mean(), want[:, column].mean())}"
    else:
        what = f"the mean is off by {((got - want)[:, column] / got[:, NOISE_COLUMN]).mean():.2g} σ"
    return f"on average over this and {rows.sum() - 1} other steps, {what}"


def of_history(case: Case, conventions: Conventions) -> Array:
    """The weights that one step of a loop should have: of the inputs, the latest first; of the outputs;
    of the noise.
    """
    depth = 1 + len(case.inputs.get("earlier_x", ()))
    basis = np.eye(2 * depth + 1)[:, None]
    inputs: dict[str, Array] = {"x_t": basis[0], "output": basis[depth], "noise": basis[-1]}
    inputs |= {"earlier_x": basis[1:depth], "earlier_output": basis[depth + 1 : -1]} if depth > 1 else {}
    return np.asarray(case.given(**inputs).floats(conventions | {"clip": None, "final_clip": None})[0])


def _of_history(comparison: Comparison, row: int) -> str:
    """The weight of the one earlier estimate of x_0 that accounts best for the error."""
    case = comparison.case.rows(np.array([row]))
    assert case.past is not None
    unclipped = comparison.conventions | {"clip": None, "final_clip": None}
    history = History(
        case.tables(ClampedTables, unclipped | {"clock": "log_snr"}, FORMS[0]), case.inputs, case.past, 0
    )
    lags = range(min(int(case.past.position[0]), len(case.inputs["earlier_x"])) + 1)
    terms = np.vstack([*(history[lag].data for lag in lags), case.inputs["x_t"], case.inputs["noise"]])
    both = np.array([comparison.answers.got[row], comparison.want[row]]) / comparison.allowed[row]
    if not np.isfinite([*terms, *both]).all() or len(terms) >= case.columns:
        return ""
    got, want = np.linalg.lstsq((terms / comparison.allowed[row]).T, both.T)[0].T
    names = [
        "the latest x̂_0",
        *(f"x̂_0 of {lag} call{'s' * (lag > 1)} earlier" for lag in lags[1:]),
        "x_t",
        "the noise",
    ]
    off = abs(got - want)
    worst = int(np.flatnonzero(off >= 0.4 * off.max())[-1])  # weights that keep their sum move in pairs
    pair = (0.0 if abs(x) < 1e-3 * off.max() else x for x in (got[worst], want[worst]))
    return f"the weight of {names[worst]} {_comparison(*pair)}"


def what_is_off(comparison: Comparison, row: int, cause_known: bool) -> str:
    answers, case = comparison.answers, comparison.case
    column = int((comparison.ratio[row] + comparison.biased[row]).argmax())
    value = (
        f"the {answers.output_at(column)} "
        f"{_comparison(answers.got[row, column], comparison.want[row, column])}"
    )
    if case.op.per_row or column >= case.columns or not np.isfinite(answers.got[row]).all():
        return value
    if comparison.biased[row, column]:
        return _bias(comparison, column)
    if "earlier_x" in case.inputs:
        return _of_history(comparison, row) or value
    weights = fitted(comparison, row)
    if weights.affine and weights.off:
        return ", and ".join(
            f"the weight of {_NAMES[x]} {_comparison(*pair)}" for x, pair in weights.off.items()
        )
    if cause_known:
        return value
    if weights.affine:
        return f"small inputs get the right weights, but for larger ones {value}"
    return f"the result is not a weighted sum of the inputs: {value}"


def reuses_output(comparison: Comparison, rows: Array) -> bool:
    """Whether the step is right but for having the model's output in the place of its noise."""
    case = comparison.case.rows(rows)
    if "noise" not in case.inputs:
        return False
    reused, got = case.given(noise=case.inputs["output"]), comparison.answers.got[rows]
    for variance in dict.fromkeys((comparison.conventions["variance"], "beta", "beta_tilde")):
        guess = reused.floats(comparison.conventions | {"variance": variance})
        tolerated = comparison.allowed[rows] + abs(guess - comparison.want[rows]) / 200
        if (abs(got - guess) <= tolerated)[:, :4].all():
            return bool(comparison.bad[rows, :4].any())
    return False


def lacks_noise(comparison: Comparison, rows: Array) -> bool:
    """Whether in each of these rows the mean is right, and next to no noise is added."""
    case = comparison.case.rows(rows)
    if "noise" not in case.inputs:
        return False
    mean = case.given(noise=0 * case.inputs["noise"]).floats(comparison.conventions)
    noise, miss = abs(comparison.want[rows] - mean), abs(comparison.answers.got[rows] - mean)
    shows = noise > comparison.allowed[rows]
    means_fit = (miss <= np.maximum(comparison.allowed[rows], noise / 200)).all()
    return bool(
        means_fit and shows.any(1).all() and (miss < noise / 200)[shows[:, NOISE_COLUMN], NOISE_COLUMN].all()
    )


def has_extra_noise(comparison: Comparison, rows: Array) -> bool:
    """Whether the error in these rows is a positive multiple of the noise."""
    noise = comparison.case.inputs.get("noise")
    if noise is None:
        return False
    noise, failing = noise[rows], comparison.bad[rows]
    if failing[noise == 0].any():
        return False
    scale = np.where(failing, (comparison.answers.got - comparison.want)[rows] / noise, np.nan)
    least, most = np.nanmin(scale, 1), np.nanmax(scale, 1)
    even = (most - least <= most / 20) & (failing.sum(1) > 2)
    return bool(((least > 0) & (failing[:, NOISE_COLUMN] | even)).all())
