"""Lays a run out as a case, with a row for each step, so that a method can predict all of them at once."""

from dataclasses import replace

import numpy as np

from ..compare.comparison import Answers
from ..compare.statistics import error_of_std
from ..dtypes import CONFORMANT, ROUNDOFF, Array
from ..limits import EDITION
from ..methods.method import Past
from ..ops import LOOPS
from ..plan.case import NOISE_COLUMN, Case
from ..plan.runs import TARGETS, Run
from .placing import Placement
from .trace import Trace
from .weights import earlier

_MOST_VALUES = 2**15


def _groups(trace: Trace, steps: Array, row: int) -> Array:
    """(steps, groups, members): elements that clipping treats alike, in a lower and an upper half by x."""
    x = trace.states[steps, row]
    size = x.shape[1] // (2 * TARGETS) * 2 * TARGETS
    members = np.broadcast_to(np.arange(size).reshape(-1, TARGETS).T, (len(steps), TARGETS, size // TARGETS))
    if trace.estimates is not None:  # those with the smallest x̂_0 come first, as in a probe
        by_size = np.argsort(trace.sizes[steps, :size], 1).reshape(len(steps), 3, -1)
        signed = np.take_along_axis(trace.estimates[steps, None], by_size, 2)
        members = np.take_along_axis(by_size, np.argsort(signed, 2), 2).reshape(members.shape)
    order = np.take_along_axis(members, np.argsort(np.take_along_axis(x[:, None], members, 2), 2), 2)
    return order.reshape(len(steps), 2 * TARGETS, -1)


def _columns(trace: Trace, steps: Array) -> Array:
    """(steps, columns): the elements that are held to the oracle, the first of them small."""
    size = trace.states.shape[2]
    count = min(max(_MOST_VALUES // len(trace) // TARGETS, 1) * TARGETS, size)
    if trace.estimates is None:
        return np.tile(np.arange(count), (len(steps), 1))
    # The others have the step's weights at least as nearly as the last few of these.
    left = trace.weights.left_over(trace.states[:, 0], trace.outputs[:, 0], trace.draws[:, 0])
    left = np.nan_to_num(abs(left[steps]), nan=np.inf)
    worst = [np.argsort(each, 1)[:, -3:] for each in (left, np.where(trace.unclipped[steps], left, 0))]
    unclipped = trace.unclipped.sum(1).min()
    ranks = np.linspace(0, size - 1, min(max(count, 30), 174))
    ranks = np.append(np.arange(5, 5 * TARGETS + 1, 5) % TARGETS / TARGETS * unclipped, ranks).astype(int)
    return np.hstack([np.argsort(trace.sizes[steps], 1)[:, ranks], *worst])


def answers(
    run: Run, placement: Placement, row: int, depth: int, usable: Array | None = None, noisy: bool = False
) -> Answers:
    """Of one row of the batch. Noise that is not known is averaged away, and its size gets a column.

    `noisy` says that the method adds noise, which in 16 bits may be faint enough to pass for rounding.
    """
    trace, (process, index) = placement.trace, placement.process
    weights, depth = trace.weights, min(depth, len(trace) - 1)
    # Once a step has gone wrong, the inputs of those after it are no fair test.
    sane = (abs(trace.states[:-1, row]) < 1e4 * np.maximum(placement.levels.noise[:-1, None], 1)).all(1)
    steps = np.flatnonzero(np.logical_and.accumulate(np.isfinite(trace.states[:-1, row]).all(1)) & sane)
    steps = steps if usable is None else steps[usable[steps]]
    calls = earlier(np.arange(len(trace)), steps, depth + 1)[..., None]

    def history(elements: Array) -> list[Array]:
        """The inputs and the outputs, (steps, lags, elements)."""
        places = calls * trace.states.shape[2] + elements[:, None]
        return [each[:, row].take(places).astype(np.float64) for each in (trace.states, trace.outputs)]

    got = (
        trace.states[steps + 1, row] * np.where(steps == len(trace) - 1, placement.result_scale, 1.0)[:, None]
    )
    errors = None
    if trace.exact and not (noisy and not len(trace.draws) and ROUNDOFF[trace.dtype] > CONFORMANT):
        noise = np.ones_like(got) * abs(got).mean(1, keepdims=True)  # if none was drawn, any shows its lack
        if len(trace.draws):
            # Noise too faint to be sure of is taken to be the likeliest draw: the start only in its turn.
            last = len(trace.draws) - 1
            likely = weights.noisy | (weights.draw > 0) | (np.append(0, weights.draw[:-1]) == last)
            draw = np.where(likely, weights.draw, last)[steps]
            noise = trace.draws[draw, row] * weights.sign[steps, None]
        columns = _columns(trace, steps)
        x, output = history(columns)
        got, noise = (np.take_along_axis(each, columns, 1) for each in (got, noise))
        if not len(trace.draws):
            noise[:, np.arange(noise.shape[1]) != NOISE_COLUMN] = 0
    else:
        groups = _groups(trace, steps, row)

        members = groups.reshape(len(steps), -1)

        def of_groups(each: Array, at_noise: Array | float) -> Array:
            grouped = each.reshape(*each.shape[:-1], *groups.shape[1:])
            return np.insert(grouped.mean(-1), NOISE_COLUMN, at_noise, axis=-1)

        def means(each: Array, at_noise: Array | float) -> Array:
            return of_groups(np.take_along_axis(each, members, -1), at_noise)

        freedom, std = trace.unclipped[steps].sum(1) - 2 * weights.depth, weights.of_noise[0, steps]
        if trace.targets is not None:
            freedom = trace.states[0].size - 2 * TARGETS * len(trace.states[0])
            std = np.sqrt((trace.residuals[steps] ** 2).sum((1, 2)) / freedom) * ~weights.explained[steps]
        x, output = (of_groups(each, 0) for each in history(members))
        got, noise = means(got, std), np.eye(x.shape[2])[np.full(len(steps), NOISE_COLUMN)]
        # Noise that is lost among the rounding of a step's large terms still moves the means.
        spread = np.where(weights.explained[steps], trace.scatter[steps], std)
        errors = np.repeat(spread[:, None] / np.sqrt(groups.shape[2]), got.shape[1], axis=1)
        if trace.estimates is not None:  # a group that is clipped in part is not clipped as its mean is
            x0 = trace.estimates[steps]
            errors += abs(means(x0.clip(-1, 1), 0) - means(x0, 0).clip(-1, 1))
        errors[:, NOISE_COLUMN] = error_of_std(std, freedom) + spread - std
        errors = np.nan_to_num(errors, posinf=0)
    inputs = {"x_t": x[:, 0], "output": output[:, 0], "noise": noise * placement.conventions["noise_scale"]}
    if depth:
        inputs |= {"earlier_x": x[:, 1:].swapaxes(0, 1), "earlier_output": output[:, 1:].swapaxes(0, 1)}
    past = Past(
        steps, len(trace) - 1 - steps, weights.of_noise[0, steps], earlier(index, steps, depth + 1)[:, 1:]
    )
    case = Case(
        f"{run.id}/row-{row}",
        LOOPS[run.op],
        process,
        index[steps],
        index[steps + 1],
        inputs,
        run.eta,
        got.shape[1:],
        steps=np.full(len(steps), run.steps),
        tags=run.tags,
        edition=EDITION,
        copies=max(trace.row_size // got.shape[1], 1),
        past=past,
        settings={"guided": trace.guided, "schedule": run.schedule.name},
        certified=trace.dtype == "float64",
    )
    return Answers(case, trace.dtype, ("value",), got, errors)


def under(found: Answers, eta: float | None, ending: str) -> Answers:
    case = replace(found.case, eta=eta, settings=found.case.settings | {"ending": ending}, known={})
    return replace(found, case=case)
