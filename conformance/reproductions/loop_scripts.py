"""Reproductions that run a loop: for one wrong step, for a broken law, and for a run that gives no sample."""

import numpy as np

from ..compare.comparison import Comparison
from ..diagnosis.weights import of_history
from ..oracle.predictions import parts
from ..plan.case import SMALL_COLUMNS, Tag
from ..plan.runs import Run
from ..plan.subject import Subject
from ..traces.placing import Placement
from .scripts import array, call, numbers, preamble

_SMALL = 2.0**-16  # no clipping reaches it
_MOST_CALLS = 64  # whose levels a script lists


def _shape(subject: Subject, side: int) -> tuple[int, ...]:
    return (1, *(subject.data_shape or subject.shape((3, side, side))))


def running(
    subject: Subject, run: Run, output: str = "0.5 * x", setup: str = "", draws: str = "", side: int = 2
) -> list[str]:
    """Code that runs the loop, and leaves `told`, `states`, `outputs` and `got`.

    `output` may use `x` and `i`.
    """
    shape, label = (
        _shape(subject, side),
        "float(t.reshape(-1)[0] if hasattr(t, 'reshape') else np.ravel(t)[0])",
    )
    lines = [
        *preamble(subject, run.schedule, run.dtype),
        f"told, states, outputs = [], [], []{setup and chr(10)}{setup}",
        "def model(x_t, t, *others, **options):",
        f"    label, x, i = {label}, {numbers(subject, 'x_t[0]')}, len(told)",
        "    assert np.isfinite(label), label",
        "    if not told or label != told[-1] or (x != states[-1]).any():  # guidance asks twice",
        f"        told.append(label); states.append(x); outputs.append({output})",
        f"    return {array(subject, 'np.resize(outputs[-1], tuple(x_t.shape))', run.dtype)}",
    ]
    offered = {"model": "model", "shape": str(shape), "steps": str(run.steps), "eta": str(run.eta)}
    arguments = {name: code for name, code in offered.items() if subject.names(run.op, name)}
    return [*lines, *call(subject, run.op, arguments, draws), f"states.append({numbers(subject, 'got')})"]


def _scriptable(subject: Subject, op: str) -> bool:
    return op == "sample" and not subject.command and not subject.recorded


def of_call(subject: Subject, run: Run) -> str:
    check = "assert np.isfinite(states[-1]).all(), states[-1]"
    return "\n".join([*running(subject, run), check]) if _scriptable(subject, run.op) else ""


def of_range(subject: Subject, run: Run) -> str:
    check = (
        f"assert {subject.first_step} <= min(told) and max(told) <= {subject.step(len(run.schedule))}, told"
    )
    return "\n".join([*running(subject, run), check]) if _scriptable(subject, run.op) else ""


def can_show(subject: Subject, comparison: Comparison, row: int) -> bool:
    """A script has small inputs and replaces the draws, so the failure must show clearly on such."""
    case, ratio = comparison.case, comparison.ratio[row, :SMALL_COLUMNS].max()
    replaceable = not case.tags & {Tag.REAL_DRAWS, Tag.DRAWN_AHEAD} and not subject.names(
        case.op.name, "start_noise"
    )
    usual = (
        comparison.answers.dtype == "float32"
        and not subject.data_shape
        and comparison.conventions["clip"] != "dynamic"
    )
    return _scriptable(subject, case.op.name) and (ratio == np.inf or (replaceable and usual and ratio > 32))


def of_step(subject: Subject, comparison: Comparison, row: int) -> str:
    """Of three elements, one gets the start, one the last outputs and one the step's draw."""
    case = comparison.case.rows(np.array([row]))
    assert case.past is not None
    assert case.steps is not None
    if not can_show(subject, comparison, row):
        return ""
    eta = case.eta if subject.names(case.op.name, "eta") else None
    run = Run(case.op.name, subject.schedule(case.settings["schedule"]), int(case.steps[0]), eta)
    if np.isinf(comparison.ratio[row]).any():
        return of_call(subject, run)
    step, weights = int(case.past.position[0]), of_history(case, comparison.conventions)
    of_states, of_outputs = (each[: step + 1] for each in np.split(weights[:-1], 2))
    small = np.s_[row, :SMALL_COLUMNS]
    given = np.vstack(
        [
            case.inputs[name][..., 0, :SMALL_COLUMNS]
            for name in ("x_t", "earlier_x", "output", "earlier_output", "noise")
            if name in case.inputs
        ]
    )
    share = max(abs(comparison.answers.got - comparison.want)[small] / (abs(weights) @ abs(given))) / 8
    shape = _shape(subject, 2)
    setup = f"i_wrong, calls, unit = {step}, [], lambda n: {_SMALL} * (np.arange(12) % 3 == n)"
    output = f"unit(1) * np.cos(2.0 * (i_wrong - i)) * (i > i_wrong - {len(of_states)})"
    draws = f"np.reshape(unit(2) * (len(told) >= i_wrong) if calls or calls.append(1) else unit(0), {shape})"
    return "\n".join([
        *running(subject, run, output, setup, draws),
        f"terms = [w * states[i_wrong - j] for j, w in enumerate({of_states.tolist()})]",
        f"terms += [w * outputs[i_wrong - j] for j, w in enumerate({of_outputs.tolist()})]",
        (
            f"noise = {float(weights[-1] * comparison.conventions['noise_scale'])!r} "
            "* unit(2)  # with either sign"
        ),
        "error = abs(abs(states[i_wrong + 1] - sum(terms)) - noise)",
        (
            f"assert (error <= {share:.3g} * (sum(map(abs, terms)) + noise)).all(), "
            f"f'off by {{error.max() / {_SMALL}:.3g}}'"
        ),
    ])  # fmt: skip


def of_law(subject: Subject, run: Run, placement: Placement, step: int) -> str:
    """With the exact model for data that is one number, and real noise.

    Under that only a gross breach shows.
    """
    levels, got, count = placement.levels, placement.carried.level.at(step), len(placement.trace)
    want, last = levels.at(step + 1), step == count - 1
    miss = abs(got.signal - 1) + abs(got.noise) if last else abs(abs(got.noise) / want.noise - 1)
    smooth = placement.trace.exact and not placement.trace.weights.noisy.any() and not last
    if (
        not _scriptable(subject, run.op)
        or count > _MOST_CALLS
        or subject.data_shape
        or not (miss > 0.04 or smooth)
    ):
        return ""
    calls = levels.at(np.s_[:-1])
    of_x0, of_epsilon = (each + 0 * calls.noise for each in parts(calls, placement.conventions))
    x0 = 0.5 if last or smooth else 0.0
    gains, shifts = of_epsilon / calls.noise, x0 * (of_x0 - of_epsilon * calls.signal / calls.noise)
    setup = (
        f"# A perfect model for data that is {x0} everywhere.\ngain = {[float(f'{x:.9g}') for x in gains]}"
    )
    setup += f"\nshift = {[float(f'{x:.9g}') for x in shifts]}" * bool(x0)
    lines = running(subject, run, "gain[i] * x" + " + shift[i]" * bool(x0), setup, side=256)
    if smooth:  # such a model leaves ε as it is
        most = (abs(got.signal - want.signal) * x0 + abs(got.noise - want.noise)) / 3
        return "\n".join([
            *lines,
            f"epsilon = (states[0] - {levels.signal[0] * x0:.9g}) / {levels.noise[0]:.9g}",
            f"error = abs(states[{step + 1}] - {want.signal * x0:.9g} - {want.noise:.9g} * epsilon).max()",
            f"assert error < {most:.3g}, f'off by {{error:.3g}}'",
        ])  # fmt: skip
    if last:
        check = (
            f"assert abs(got - 0.5).mean() < {miss / 4:.3g}, f'a mean of {{got.mean():.3f}}, "
            f"with noise of {{got.std():.3f}}'"
        )
        return "\n".join([*lines, "got = states[-1]", check])
    return "\n".join([
        *lines,
        f"noise = states[{step + 1}].std() / states[0].std() * {levels.noise[0]:.6g}",
        (
            f"assert abs(noise / {want.noise:.6g} - 1) < {miss / 3:.3g}, "
            f"f'noise of {{noise:.4g}}, not {want.noise:.4g}'"
        ),
    ])  # fmt: skip
