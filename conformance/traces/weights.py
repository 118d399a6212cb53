"""Reads each step's weights off a run, by least squares. It knows no method.

Without clipping, a step is a weighted sum of the last few inputs and outputs of the model, and of one draw.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..dtypes import CONFORMANT, ROUNDOFF, TINY, Array

# First-order steps read one call, multistep methods up to five, and PNDM after its Runge–Kutta steps
# thirteen.
_DEPTHS = (1, 5, 13)
_CHUNK = 2**20  # numbers in one batch of factorisations


class Precision(NamedTuple):
    dtype: str
    guided: bool
    least: float  # calls that differ by a smaller share are taken to repeat each other
    kinds: float  # of elements; rounding averages out between kinds, but may be alike within one


@dataclass(frozen=True)
class Weights:
    """The first axis holds the estimate, and then the estimate moved by one standard error in each way."""

    of_states: Array  # (ways, steps, depth), the latest call first
    of_outputs: Array
    of_noise: Array  # (ways, steps), never negative
    explained: Array  # (steps,): nothing but rounding is left over
    draw: Array  # which of the draws the step used
    sign: Array  # and with which sign

    @property
    def depth(self) -> int:
        return int(self.of_states.shape[-1])

    @property
    def noisy(self) -> Array:
        return np.asarray(self.of_noise[0] > 0)

    def left_over(self, states: Array, outputs: Array, draws: Array) -> Array:
        """What each step does beyond its weights, (steps, elements)."""
        steps = np.arange(len(outputs))
        left = states[1:] - (draws[self.draw] * (self.sign * self.of_noise[0])[:, None] if len(draws) else 0)
        for lag, calls in enumerate(earlier(steps, steps, self.depth).T):
            left = left - self.of_states[0, :, lag, None] * states[calls]
            left = left - self.of_outputs[0, :, lag, None] * outputs[calls]
        return np.asarray(left)


def earlier(values: Array, steps: Array, depth: int) -> Array:
    """(steps, depth, ...): the value at each step and at those before it, or at the first where there
    is none.
    """
    return np.asarray(values[np.maximum(steps[:, None] - np.arange(depth), 0)])


def fit(states: Array, outputs: Array, draws: Array, precision: Precision, used: Array) -> Weights:
    """With the fewest earlier calls that explain the run. Arrays are (calls, elements); `used` marks some."""
    count, size = outputs.shape
    fits = []
    for depth in dict.fromkeys(
        min(each, count) for each in _DEPTHS if 3 * each < used.sum(1).min() or each == 1
    ):
        chunks = np.array_split(np.arange(count), -(-count * size * (depth + len(draws)) // _CHUNK))
        parts = [
            _fit(states, outputs, draws, steps, depth, precision, used[steps])
            for steps in chunks
            if len(steps)
        ]
        fits.append(Weights(*(np.concatenate(x, int(i < 3)) for i, x in enumerate(zip(*parts, strict=True)))))
        if fits[-1].explained.all():
            return fits[-1]
        # What is left is noise that is not known, unless looking further back takes some of it away.
        if (
            len(fits) > 1
            and (fits[-1].of_noise[0] >= fits[-2].of_noise[0] * (1 - (30 + 2 * depth) / used.sum(1))).all()
        ):
            return fits[-2]
        if (
            count * size > _CHUNK / 8 and not len(draws) and count > 64
        ):  # so many short steps hide any history
            break
    return fits[-1]


def _fit(
    states: Array,
    outputs: Array,
    draws: Array,
    steps: Array,
    depth: int,
    precision: Precision,
    used: Array,
) -> tuple[Array, ...]:
    dtype, guided, least, kinds = precision
    roundoff = max(ROUNDOFF[dtype], CONFORMANT)
    real = np.tile(steps[:, None] >= np.arange(depth), 2)
    x = np.concatenate([earlier(states, steps, depth), earlier(outputs, steps, depth)], 1) * real[..., None]
    x, y = x.astype(np.float64), states[steps + 1].astype(np.float64)
    sound = np.isfinite(x).all((1, 2)) & np.isfinite(y).all(1)
    count, used = used.sum(1), used & sound[:, None]
    x, y = np.where(used[:, None], x, 0), np.where(used, y, 0)
    draw = np.zeros(len(steps), int)
    if len(draws):  # the one that is most like what the history leaves over
        basis = _factorised(x, np.full(len(x), 2 * least))[0]
        rest = y - (basis @ (y[:, None] @ basis).swapaxes(1, 2))[..., 0]
        whole = used @ (draws**2).T
        own = whole - ((draws @ basis) ** 2).sum(2)
        # Short steps leave x close to its first draw. A longer history can pass for that draw by itself.
        new = own > whole * (min(256 * roundoff, 0.01) if depth == 1 else 0.01)
        start = (draws @ states[0]) ** 2 > 0.9 * (draws**2).sum(1) * (states[0] ** 2.0).sum()
        new &= ~(start & (steps[:, None] < 4))
        draw = np.where(new, (rest @ draws.T) ** 2 / own, -1).argmax(1)
        x = np.concatenate([x, (draws[draw] * used)[:, None]], 1)
    freedom, ridge = np.maximum(count - x.shape[1], 1), np.full(len(x), 2 * least)
    # The triangle of one factorisation has the same sums of squares as all the elements.
    both = np.linalg.qr(np.concatenate([x, y[:, None]], 1).swapaxes(1, 2), "r").swapaxes(1, 2)
    x, y = both[:, :-1], both[:, -1]
    for _ in range(1 + (depth > 1)):
        basis, inverse, sizes = _factorised(x, ridge)
        weights = (inverse @ (y[:, None] @ basis).swapaxes(1, 2))[..., 0] / sizes
        left = np.sqrt(((y - (weights[:, None] @ x)[:, 0]) ** 2).sum(1) / freedom)
        # A history that repeats itself up to rounding must not be used to fit noise.
        ridge = np.maximum(
            ridge, np.sqrt(4 * least * left / np.maximum(np.sqrt((y**2).sum(1) / count), 1e-300))
        )
        if (ridge <= 16 * least).all():
            break
    terms = (abs(weights) * sizes).sum(1) / np.sqrt(count)
    # Euler's form adds x and takes it away again, so its rounding counts even where its weight is zero.
    floor = 8 * roundoff * (TINY[dtype] + sizes[:, 0] / np.sqrt(count) * (roundoff == CONFORMANT))
    explained = left <= max(8 * roundoff, 2.0**-16) * (1 + 3 * guided) * terms + floor
    # Where the history is exact, it repeats itself, and errors along such a direction mean nothing.
    lengths = np.linalg.norm(inverse, axis=1, keepdims=True)
    scatter = left[:, None, None] * np.where(
        explained[:, None, None], np.minimum(1, least**-0.5 / lengths), 1
    )
    alike: Array = np.where(explained, count / kinds, 1)
    scatter = scatter * alike.clip(1)[:, None, None] ** 0.5
    if least > CONFORMANT:  # so large a ridge also pulls at weights that matter, as where ε̂ is nearly x
        scatter = scatter + (ridge**2 * np.linalg.norm(weights * sizes, axis=1))[:, None, None] * lengths / 2
    errors = np.moveaxis(inverse * scatter / sizes[..., None], 2, 0)
    ways = np.concatenate([weights[None], weights + errors, weights[None]])
    noise = np.tile(np.where(explained, 0.0, left), (len(ways), 1))
    noise[-1] *= 1 + 1 / np.sqrt(2 * freedom)
    if len(draws):
        clear = (
            abs(weights[:, -1])
            > 8 * np.linalg.norm(errors[..., -1], axis=0)
            + 4 * roundoff * terms * np.sqrt(count) / sizes[:, -1]
        )
        noise = np.hypot(noise, ways[..., -1] * clear)
    ways = ways[..., : 2 * depth] * real
    return ways[..., :depth], ways[..., depth:], noise, explained, draw, np.where(weights[:, -1] < 0, -1, 1)


def _factorised(x: Array, ridge: Array) -> tuple[Array, Array, Array]:
    """Q and R⁻¹ of the scaled columns, with a ridge, and the scales."""
    sizes = np.linalg.norm(x, axis=2)
    sizes[sizes == 0] = 1
    ridge = ridge[:, None, None] * np.eye(x.shape[1])
    basis, triangle = np.linalg.qr(np.concatenate([(x / sizes[..., None]).swapaxes(1, 2), ridge], 1))
    return basis[:, : x.shape[2]], np.linalg.inv(triangle), sizes
