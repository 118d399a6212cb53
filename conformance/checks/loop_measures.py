"""What is reported of a loop and not judged."""

from collections.abc import Iterator

import numpy as np

from ..diagnosis.levels import Breach, Placed
from ..facts import Note, Order
from ..plan.subject import Subject
from ..reports.report import LevelCurve, value
from ..traces import laws


def measures(subject: Subject, placed: Placed, breaches: list[Breach]) -> Iterator[object]:
    """What is reported and not judged: the levels of one run, the order, and choices that are seldom
    meant.
    """
    main = [(run, x) for run, x in placed if run.schedule is subject.schedule("linear") and x.trace.finite]
    if not main:
        return
    run, lead = min(main, key=lambda x: (abs(np.log(x[0].steps / 25)), x[0].real))
    run, shown = (breaches[0].run, breaches[0].placement) if breaches else (run, lead)
    calls = np.unique(np.linspace(0, len(shown.trace), 200).astype(int))
    shares = shown.levels.share, np.append(shown.levels.share[0], abs(np.array(shown.carried.level.share)))
    shares[0][-1] *= shown.ends_well  # a result that keeps too much noise claims none
    labelled, actual = ([value(float(f"{x:.4g}")) for x in each[calls]] for each in shares)
    yield LevelCurve(configuration=subject.label, steps=run.steps, labelled=labelled, actual=actual)
    if (noise := lead.levels.noise[-1] / lead.levels.signal[-1]) > 0 and lead.ends_well:
        yield Note(
            f"{run.op} ends on its lowest level, not on clean data, "
            f"which leaves noise of {noise:.2g} in the sample"
        )
    longest = max((x for _, x in main), key=lambda each: len(each.trace))
    if (
        left := float(
            longest.levels.signal[0] ** 2 / (longest.levels.signal[0] ** 2 + longest.levels.noise[0] ** 2)
        )
    ) > 0.01 and run.op == "sample":
        yield Note(
            f"{run.op} starts from pure noise where ᾱ is {left:.2g}, "
            "so the model expects a signal that is not there"
        )
    smooth = {
        r.steps: x
        for r, x in main
        if x.trace.exact and not x.trace.weights.noisy.any() and 13 <= r.steps <= 100
    }
    if len(smooth) > 1 and not breaches:
        few, many = min(smooth), max(smooth)
        errors = [
            laws.gaussian_error(smooth[n].trace, smooth[n].levels, smooth[n].conventions) for n in (few, many)
        ]
        if min(errors) > 0 and np.isfinite(errors).all():
            yield Order(round(float(np.log(errors[0] / errors[1]) / np.log(many / few)), 1))
