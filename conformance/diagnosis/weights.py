"""Says which weight of an affine operation is off, and by how much. It makes no guess at why."""

from dataclasses import dataclass

import numpy as np

from ..cases.case import NOISE_COLUMN
from ..cases.judge import BIASED, Judgement
from ..dtypes import Array

_NAMES = {"x0": "x_0", "x_s": "x_{t−1}", "x_t": "x_t", "output": "the model's output", "noise": "the noise"}


@dataclass
class Weights:
    off: dict[str, tuple[float, float]]  # got and wanted, by input, where they differ beyond the budget
    affine: bool


def fitted(judgement: Judgement, row: int) -> Weights:
    """By least squares, on the columns that no clipping reaches."""
    trial, case = judgement.trial, judgement.trial.case
    names = [name for name in _NAMES if name in case.inputs]
    unclipped = trial.standard_error is not None and judgement.conventions["clip"] is None
    columns = np.arange(case.columns if unclipped else 4)
    if "fraction" in case.inputs and judgement.conventions["variance"].startswith("learned"):
        columns = columns[:3]  # the noise has another weight in each column
    allowed = judgement.allowed[row, columns]
    inputs = np.array([case.inputs[name][row, columns] for name in names]).T / allowed[:, None]
    answers = np.array([trial.got[row, columns], judgement.want[row, columns]]).T / allowed[:, None]
    if not np.isfinite(answers).all():
        return Weights({}, False)
    sizes = np.maximum(abs(inputs).max(0), 1e-300)
    solved = np.linalg.lstsq(inputs / sizes, answers)[0]
    got, want = (np.where(abs(solved) < 1e-4, 0, solved) / sizes[:, None]).T
    off = {name: (got[i], want[i]) for i, name in enumerate(names) if abs(got[i] - want[i]) * sizes[i] > 1}
    return Weights(off, bool(abs(inputs @ got - answers[:, 0]).max() <= 4))


def _comparison(got: float, want: float) -> str:
    digits = next((n for n in range(6, 17) if f"{got:.{n}g}" != f"{want:.{n}g}"), 17)
    text = f"is {got:.{digits}g}, but should be {want:.{digits}g}"
    if not (want and np.isfinite(got) and 0 < got / want < 10):
        return text
    return f"{text} ({100 * abs(got / want - 1):.3g}% too {'large' if got / want > 1 else 'small'})"


def _bias(judgement: Judgement, column: int) -> str:
    """No one row shows it."""
    rows = judgement.ratio[:, column] == BIASED
    got, want = judgement.trial.got[rows], judgement.want[rows]
    if column == NOISE_COLUMN:
        what = f"the weight of the noise {_comparison(got[:, column].mean(), want[:, column].mean())}"
    else:
        what = f"the mean is off by {((got - want)[:, column] / got[:, NOISE_COLUMN]).mean():.2g} σ"
    return f"on average over this and {rows.sum() - 1} other steps, {what}"


def what_is_off(judgement: Judgement, row: int, cause_known: bool) -> str:
    trial, case = judgement.trial, judgement.trial.case
    column = int(judgement.ratio[row].argmax())
    plain = (
        f"the {trial.output_at(column)} {_comparison(trial.got[row, column], judgement.want[row, column])}"
    )
    if case.op.per_row or column >= case.columns or not np.isfinite(trial.got[row]).all():
        return plain
    if judgement.ratio[row, column] == BIASED:
        return _bias(judgement, column)
    weights = fitted(judgement, row)
    if weights.affine and weights.off:
        return ", and ".join(
            f"the weight of {_NAMES[x]} {_comparison(*pair)}" for x, pair in weights.off.items()
        )
    if cause_known:
        return plain
    if weights.affine:
        return f"small inputs get the right weights, but for larger ones {plain}"
    return f"the result is not a weighted sum of the inputs: {plain}"


def lacks_noise(judgement: Judgement, rows: Array) -> bool:
    """Whether in each of these rows the mean is right, and next to no noise is added."""
    case = judgement.trial.case.rows(rows)
    if "noise" not in case.inputs:
        return False
    case.inputs["noise"] = 0 * case.inputs["noise"]
    mean = case.plain(judgement.conventions)
    noise, miss = abs(judgement.want[rows] - mean), abs(judgement.trial.got[rows] - mean)
    shows = noise > judgement.allowed[rows]
    means_fit = (miss <= np.maximum(judgement.allowed[rows], noise / 200)).all()
    return bool(
        means_fit and shows.any(1).all() and (miss < noise / 200)[shows[:, NOISE_COLUMN], NOISE_COLUMN].all()
    )


def has_extra_noise(judgement: Judgement, rows: Array) -> bool:
    """Whether the error in these rows is a positive multiple of the noise."""
    noise = judgement.trial.case.inputs.get("noise")
    if noise is None:
        return False
    noise, failing = noise[rows], judgement.ratio[rows] > 1
    if failing[noise == 0].any():
        return False
    scale = np.where(failing, (judgement.trial.got - judgement.want)[rows] / noise, np.nan)
    least, most = np.nanmin(scale, 1), np.nanmax(scale, 1)
    even = (most - least <= most / 20) & (failing.sum(1) > 2)
    return bool(((least > 0) & (failing[:, NOISE_COLUMN] | even)).all())
