"""Says which weight of an affine operation is off, and by how much. It makes no guess at why."""

import numpy as np

from ..cases import NOISE_COLUMN
from ..dtypes import Array
from ..judge import Judgement

_NAMES = {"x0": "x_0", "x_s": "x_{t−1}", "x_t": "x_t", "output": "the model's output", "noise": "the noise"}


def comparison(got: float, want: float) -> str:
    text = f"is {got:.6g}, but should be {want:.6g}"
    if not (want and np.isfinite(got) and 0 < got / want < 10):
        return text
    return f"{text} ({100 * abs(got / want - 1):.3g}% too {'large' if got / want > 1 else 'small'})"


def what_is_off(judgement: Judgement, row: int, cause_known: bool) -> str:
    trial, case = judgement.trial, judgement.trial.case
    column = int(judgement.ratio[row].argmax())
    name = trial.output_at(column)
    plain = f"the {name} {comparison(trial.got[row, column], judgement.want[row, column])}"
    if case.op.per_row or column >= case.columns or not np.isfinite(trial.got[row]).all():
        return plain
    names = [name for name in _NAMES if name in case.inputs]
    unclipped = trial.standard_error is not None and judgement.conventions["clip"] is None
    columns = np.arange(case.columns if unclipped else 4)
    if "fraction" in case.inputs and judgement.conventions["variance"].startswith("learned"):
        columns = columns[:3]  # the noise has another weight in each column
    allowed = judgement.allowed[row, columns]
    inputs = np.array([case.inputs[name][row, columns] for name in names]).T / allowed[:, None]
    sizes = np.maximum(abs(inputs).max(0), 1e-300)
    answers = np.array([trial.got[row, columns], judgement.want[row, columns]]).T / allowed[:, None]
    solved = np.linalg.lstsq(inputs / sizes, answers)[0]
    got, want = (np.where(abs(solved) < 1e-4, 0, solved) / sizes[:, None]).T
    off = abs(got - want) * sizes > 1
    unexplained = abs(inputs @ got - answers[:, 0]).max() > 4
    if cause_known and (unexplained or not off.any()):
        return plain
    if not off.any():
        return f"small inputs get the right weights, but for larger ones {plain}"
    if unexplained:
        return f"the result is not a weighted sum of the inputs: {plain}"
    return ", and ".join(
        f"the weight of {_NAMES[names[i]]} {comparison(got[i], want[i])}" for i in np.flatnonzero(off)
    )


def only_noise_is_off(judgement: Judgement, rows: Array) -> bool:
    """Whether the error in these rows is a multiple of the noise."""
    noise = judgement.trial.case.inputs.get("noise")
    if noise is None:
        return False
    noise, failing = noise[rows], judgement.ratio[rows] > 1
    if failing[noise == 0].any():
        return False
    scale = np.where(failing, (judgement.trial.got - judgement.want)[rows] / noise, np.nan)
    even = np.nanmax(scale, 1) - np.nanmin(scale, 1) <= np.nanmax(abs(scale), 1) / 20
    return bool((failing[:, NOISE_COLUMN] | (even & (failing.sum(1) > 2))).all())
