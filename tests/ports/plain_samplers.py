"""spec/samplers.md in plain floats, as a port would write it: on y = x / α and s = σ / α.

It shares nothing with the checker, and takes its integrals by quadrature.
"""

import math
from itertools import pairwise

import numpy as np

NODES, WEIGHTS = np.polynomial.legendre.leggauss(24)
BLENDS = [[1], [3 / 2, -1 / 2], [23 / 12, -16 / 12, 5 / 12], [55 / 24, -59 / 24, 37 / 24, -9 / 24]]


def integral(knots, values, start, end, density=np.ones_like):
    """Of the density times the polynomial through the values."""
    u = start + (end - start) * (NODES + 1) / 2
    bases = (math.prod((u - other) / (knot - other) for other in knots if other != knot) for knot in knots)
    weights = (WEIGHTS * density(u) * (end - start) / 2 * basis for basis in bases)
    return sum(weight.sum() * value for weight, value in zip(weights, values, strict=True))


class Sampler:
    """`denoise(y, s)` gives D, and `draw()` the noise that follows the latest call."""

    def __init__(self, conventions, eta, denoise, draw, table=None):
        self.conventions, self.eta, self.denoise, self.draw = conventions, eta, denoise, draw
        self.table = table  # s by level
        self.past = []  # (s, D, ε̂) at the start of each step, the latest first

    def run(self, y, levels):
        name = self.conventions["sampler"].removesuffix("_sde")
        for i, (s, then) in enumerate(pairwise(levels)):
            if i and self.conventions.get("renewal") == "churn":
                y, s = y + s * math.sqrt(self.eta * (2 + self.eta)) * self.draw(), s * (1 + self.eta)
            data = self.denoise(y, s)
            self.past.insert(0, (s, data, (y - data) / s))
            self.left = len(levels) - 2 - i
            y = getattr(self, name, self.euler)(y, s, then, *self.past[0][1:])
        return y

    def order(self, most):
        ending = self.conventions["ending"]
        if self.left < {"last": 1, "last_two": 2}.get(ending, 0):
            return 1
        return min(most, len(self.past), self.left + 1 if ending == "taper" else most)

    def down(self, s, then):
        """κ s′."""
        rule = "ancestral" if self.conventions["sampler"] in ("ddpm", "ddim") else self.conventions["renewal"]
        if rule == "rectified":
            sigma, landing = s / (1 + s), then / (1 + then)
            lower = landing * (1 - self.eta * (1 - landing / sigma))
            return lower / (1 - lower)
        if rule == "exponential":
            return then * (then / s) ** self.eta
        return then * math.sqrt(1 - self.eta**2 * (1 - (then / s) ** 2)) if rule == "ancestral" else then

    def renewed(self, y, down, then):
        return y + math.sqrt(then**2 - down**2) * self.draw()

    def euler(self, y, s, then, data, slope):
        down = self.down(s, then)
        if self.conventions.get("variance") == "beta" and then:
            return (
                data + down * slope + math.sqrt((s**2 - then**2) * (1 + then**2) / (1 + s**2)) * self.draw()
            )
        return self.renewed(data + down * slope, down, then)

    def lcm(self, y, s, then, data, slope):
        if scaling := self.conventions["timestep_scaling"]:
            tau = scaling * (abs(self.table - s).argmin() - 1)
            data = y / math.hypot(1, s) / (4 * tau**2 + 1) + tau / math.hypot(tau, 0.5) * data
        return data + then * self.draw()

    def tcd(self, y, s, then, data, slope):
        down = min(self.table[1 + math.floor((1 - self.eta) * (abs(self.table - then).argmin() - 1))], then)
        return self.renewed(data + down * slope, down, then) if self.left else data + then * slope

    def two_stage(self, y, s, then, data, slope):
        if not then:
            return data
        down, name = self.down(s, then), self.conventions["sampler"]
        middles = {"end": down, "arithmetic": (s + down) / 2, "geometric": math.sqrt(s * down)}
        middle = middles[self.conventions.get("middle", "geometric")]
        ahead = data + middle * slope
        second = self.denoise(ahead, middle)
        if name == "dpmpp_2s":
            share = 1 - down / s
            weight = share if self.conventions["solver"] == "midpoint" else 2 - 2 * share / math.log(s / down)
            return self.renewed(data + down * slope + weight * (second - data), down, then)
        later = (ahead - second) / middle
        return self.renewed(y + (down - s) * ((slope + later) / 2 if name == "heun" else later), down, then)

    heun = dpm2 = dpmpp_2s = two_stage

    def dpmpp_2m(self, y, s, then, data, slope, most=2):
        if not then:
            return data
        order, noise_form = self.order(most), self.conventions.get("form") == "noise"
        sign, size = (-1, then) if noise_form else (1, 1)
        h, *before = sign * np.diff(np.log([then, *(each[0] for each in self.past[:order])]))
        values, total = [each[1 + noise_form] for each in self.past], (1 + self.eta) * h
        c0 = -math.expm1(-total)
        c1 = 1 - c0 / total
        slopes = [h * (values[i] - values[i + 1]) / length for i, length in enumerate(before)]
        correction = sum(slopes) * (c0 / 2 if self.conventions["solver"] == "midpoint" else c1)
        if order == 3:
            bend = h * (slopes[0] - slopes[1]) / sum(before)
            last = (0.5 - c1 / total) * (2 if self.conventions["third_term"] == "exact" else 1)
            correction = c1 * (slopes[0] + bend * before[0] / h) + last * bend
        down = then * (then / s) ** self.eta
        return self.renewed(data + down * slope + size * correction, down, then)

    def dpmpp_3m(self, *arguments):
        return self.dpmpp_2m(*arguments, most=3)

    def unipc_step(self, y, then, points):
        """From the first of the points."""
        noise_form = self.conventions["form"] == "noise"
        s, values = points[0][0], [each[1 + noise_form] for each in points]
        sign, size = (-1, then) if noise_form else (1, 1)
        h, *places = (sign * math.log(s / x) for x in (then, *(each[0] for each in points)))
        first = y + (then - s) * values[0] if noise_form else values[0] + then / s * (y - values[0])
        changes = [value - values[0] for value in values]
        if len(points) == 2:
            weight = h if self.conventions["solver"] == "bh1" else -math.expm1(-h)
            return first + size * weight / 2 * changes[1] * h / places[1]
        return first + size * integral(places, changes, 0, h, lambda u: np.exp(u - h))

    def unipc(self, y, s, then, data, slope):
        if len(self.past) > 1:
            y = self.unipc_step(self.start, s, [*self.points, self.past[0]])
        self.start, self.points = y, self.past[: self.order(self.conventions["solver_order"])]
        return self.unipc_step(y, then, self.points) if then else data

    def lms(self, y, s, then, data, slope):
        knots, _, slopes = zip(*self.past[: self.order(self.conventions["solver_order"])], strict=True)
        return y + integral(knots, slopes, s, then)

    def deis(self, y, s, then, data, slope):
        knots, _, slopes = zip(*self.past[: self.order(self.conventions["solver_order"])], strict=True)
        return (
            y + integral(list(np.log(knots)), slopes, math.log(s), math.log(then), np.exp) if then else data
        )

    def plms(self, y, s, then, data, slope):
        def at(level, along):
            ahead = y + (level - s) * along
            return (ahead - self.denoise(ahead, level)) / level

        opening, count = self.conventions["opening"], len(self.past)
        if opening == "heun" and count == 1:
            return y + (then - s) * (slope + at(then, slope)) / 2
        if opening == "runge_kutta" and count <= 3:
            middle = self.table[sum(abs(self.table - x).argmin() for x in (s, then)) // 2]
            third = at(middle, second := at(middle, slope))
            return y + (then - s) * (slope + 2 * second + 2 * third + at(then, third)) / 6
        blend = zip(BLENDS[min(count, 4) - 1], self.past, strict=False)
        return y + (then - s) * sum(weight * each[2] for weight, each in blend)
