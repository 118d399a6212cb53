"""Each sampler against its formula as printed, against diffusers, and on every backend."""

import itertools
import math
import pickle

import numpy as np
import pytest
from scipy import integrate, stats

from alphabar import Diffusion, Flow, schedules

from .textbook import SCHEDULES, floats

SD, SHAPE = schedules.scaled_linear(), (3, 5, 7)
SAMPLERS = ("euler", "euler_ancestral", "heun", "dpmpp_2m", "dpmpp_2m_sde", "unipc", "lcm")
PROCESSES = {
    "epsilon": lambda *place, **more: Diffusion(SD, *place, **more),
    "karras": lambda *place, **more: Diffusion(SD, *place, prediction="v", spacing="karras", **more),
    "first": lambda *place, **more: Diffusion(
        SD, *place, prediction="x0", spacing="leading", offset=1, final_alpha_bar="first", **more
    ),
    "flow": lambda *place, **more: Flow(3.0, *place, **more),
    "negative": lambda *place, **more: Flow(0.5, *place, prediction="negative_velocity", **more),
    "flow_x0": lambda *place, **more: Flow(2.0, *place, prediction="x0", **more),
}


def denoised(x, alpha, sigma):
    """Not linear, and different at each level."""
    return alpha * x / (1 + sigma * x * x / 4) + 0.3 * sigma


def model_of(p):
    def model(x, t):
        alpha, sigma = (float(each[0]) for each in p.noise_level(t))
        x0 = denoised(x, alpha, sigma)
        epsilon = (x - alpha * x0) / sigma
        outputs = {"epsilon": epsilon, "x0": x0, "v": alpha * epsilon - sigma * x0, "velocity": epsilon - x0}
        return outputs.get(p.conventions.prediction, x0 - epsilon)

    return model


def moment(h, j):
    return 1.0 if h == math.inf else integrate.quad(lambda v: h * math.exp(h * (v - 1)) * v**j, 0, 1)[0]


def as_printed(sampler, levels, x, draws, flow, eta, limit):
    """Every state. UniPC keeps its corrected state and solves its system, as its paper does."""
    with np.errstate(divide="ignore"):
        lam = [float(np.log(a) - np.log(s)) for a, s in levels]
    states, past, corrected = [x], [], x

    def unipc(i, start, points):
        h, (a, s) = lam[i + 1] - lam[i], levels[i + 1]
        points = [((lam[k] - lam[i]) / h if k < i else 1.0, past[k]) for k in points]
        weights = [-math.expm1(-h) / 2] * len(points)
        if len(points) == 2:
            r = points[0][0]
            system = [[1, 1], [max(r, -1e30), 1]], [moment(h, 1), moment(h, 2)]
            weights = np.linalg.solve(*system)
        change = sum(w * (d - past[i]) / r for w, (r, d) in zip(weights, points, strict=True))
        return s / levels[i][1] * start + a * (-math.expm1(-h) * past[i] + change)

    for i, ((a, s), (a2, s2)) in enumerate(itertools.pairwise(levels)):
        h, d = lam[i + 1] - lam[i], limit(denoised(x, a, s))
        epsilon = (x - a * d) / s
        past.append(d)
        if sampler == "unipc":
            corrected = unipc(i - 1, corrected, [i - 2] * (i > 1) + [i]) if i else x
            x = unipc(i, corrected, [i - 1] * (0 < i < len(levels) - 2))
        elif sampler.startswith("dpmpp"):
            fade = math.exp(-h) ** (eta if sampler.endswith("sde") else 0)
            if i and s2:
                d = d + h / (lam[i] - lam[i - 1]) * (d - past[-2]) / 2
            x = s2 / s * fade * x + a2 * (1 - fade * math.exp(-h)) * d + s2 * (1 - fade**2) ** 0.5 * draws[i]
        else:
            kept = {"euler_ancestral": max(0, 1 - eta**2 * (1 - math.exp(-2 * h))), "lcm": 0}.get(sampler, 1)
            start, x = x, a2 * d + s2 * (kept**0.5 * epsilon + (1 - kept) ** 0.5 * draws[i])
            if sampler == "heun" and s2 and (flow or a):
                d2 = limit(denoised(x, a2, s2))
                epsilon2 = (x - a2 * d2) / s2
                if flow:
                    x = start + (s2 - s) * (epsilon - d + epsilon2 - d2) / 2
                else:
                    x = a2 * (start / a + (s2 / a2 - s / a) * (epsilon + epsilon2) / 2)
        states.append(x)
    return np.array(states)


def assert_as_printed(p, sampler, steps, random, eta=None):
    start, *draws = random.normal(size=(steps + 1, *SHAPE))
    first = getattr(p.conventions, "final_alpha_bar", "") == "first"
    levels = [*zip(*p.noise_level(p.timesteps(steps)), strict=True), p.noise_level(0) if first else (1, 0)]
    clip = p.conventions.clip or (-np.inf, np.inf)
    want = as_printed(
        sampler, levels, start, draws, isinstance(p, Flow), 1 if eta is None else eta, lambda x: x.clip(*clip)
    )
    got = p.sample(model_of(p), SHAPE, steps, eta, sampler=sampler, x_T=start, noise=draws, trajectory=True)
    np.testing.assert_allclose(got, want, rtol=0, atol=1e-11)


@pytest.mark.parametrize("name", PROCESSES)
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_each_sampler_is_its_formula(sampler, name, random):
    for steps, clip in itertools.product([1, 2, 3, 4, 13], [None, 0.6]):
        assert_as_printed(PROCESSES[name]("numpy", "float64", clip=clip), sampler, steps, random)


@pytest.mark.parametrize("eta", [0.0, 0.4, 1.7])
@pytest.mark.parametrize("name", ["epsilon", "flow"])
@pytest.mark.parametrize("sampler", ["euler_ancestral", "dpmpp_2m_sde"])
def test_eta_sets_the_share_of_fresh_noise(sampler, name, eta, random):
    assert_as_printed(PROCESSES[name]("numpy", "float64"), sampler, 9, random, eta)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_step_from_zero_snr_is_its_limit(sampler, random):
    assert_as_printed(Diffusion(SCHEDULES["zero_snr"], dtype="float64", prediction="v"), sampler, 6, random)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_last_step_of_no_length_stays_finite(sampler):
    d = Diffusion(SD, spacing="karras", final_alpha_bar="first")
    assert np.isfinite(d.sample(model_of(d), SHAPE, 5, sampler=sampler)).all()


@pytest.mark.parametrize("spacing", ["trailing", "karras"])
@pytest.mark.parametrize(("one", "other"), [("ddpm", "euler_ancestral"), ("ddim", "euler")])
def test_ddpm_and_ddim_are_the_first_order_methods(one, other, spacing):
    d = Diffusion(SD, dtype="float64", spacing=spacing)
    np.testing.assert_allclose(*[d.sample(model_of(d), SHAPE, 9, seed=1, sampler=s) for s in (one, other)])


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    ("sampler", "name"),
    [("heun", "flow"), ("dpmpp_2m_sde", "karras"), ("unipc", "epsilon"), ("euler", "flow")],
)
def test_one_seed_gives_one_sample_on_every_backend(compiling_backend, sampler, name, compiled):
    def run(p, compiled):
        def model(x, t):
            t = p.backend.xp.reshape(p.backend.cast(t, p.dtype), (-1, 1, 1))
            return x * 0.9 + x / (9 + x * x) * (t / (1 + t))

        return floats(p.sample(model, SHAPE, 6, seed=3, compile=compiled, sampler=sampler, trajectory=True))

    want = run(PROCESSES[name]("numpy", "float64"), False)
    got = run(PROCESSES[name](compiling_backend.name), compiled)
    np.testing.assert_allclose(got, want, rtol=0, atol=1e-5)


@pytest.mark.parametrize(("name", "compiled"), [("numpy", False), ("numpy", True), ("torch", False)])
@pytest.mark.parametrize("sampler", ["dpmpp_2m_sde", "unipc"])
def test_a_large_array_goes_in_blocks_and_gives_the_same(name, compiled, sampler, random):
    pytest.importorskip("numba" if compiled else name)
    d, (start, *draws) = Diffusion(SD, name, clip=2.0), np.float32(random.normal(size=(5, 3, 200_001)))

    def run(part):
        x, z = start[:, part], np.array(draws)[..., part]
        return floats(
            d.sample(lambda x, t: x * 0.9, x.shape, 4, None, None, compiled, sampler=sampler, x_T=x, noise=z)
        )

    np.testing.assert_allclose(run(slice(None))[:, ::100], run(slice(None, None, 100)), rtol=0, atol=1e-5)


@pytest.mark.parametrize("name", ["jax", "tensorflow"])
def test_xla_takes_several_calls_a_round_and_then_the_rest(name):
    pytest.importorskip(name)
    for steps in (14, 3, 8, 13):  # the first run learns the pace, so the others are one stretch each
        got, want = (
            Flow(2.0, each).sample(
                lambda x, t: x * t[:, None, None], SHAPE, steps, None, 0, each == name, sampler="unipc"
            )
            for each in (name, "numpy")
        )
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-5)


def test_fractional_labels_take_the_draws_in_order():
    f = Flow(dtype="float64")
    start, *draws = (f.normals(SHAPE, 7, draw) for draw in range(5))
    np.testing.assert_array_equal(
        f.sample(model_of(f), SHAPE, 4, seed=7, sampler="lcm"),
        f.sample(model_of(f), SHAPE, 4, sampler="lcm", x_T=start, noise=draws),
    )


@pytest.mark.parametrize("steps", [1, 2, 7, 40])
@pytest.mark.parametrize("spacing", ["karras", "exponential", "beta"])
def test_the_lists_of_levels(spacing, steps):
    d = Diffusion(SD, spacing=spacing)
    table, f = np.sqrt(1 / d.alpha_bars - 1), np.linspace(0, 1, steps)
    low, high = table[[0, -1]]
    want = {
        "karras": (high ** (1 / 7) + f * (low ** (1 / 7) - high ** (1 / 7))) ** 7,
        "exponential": high * (low / high) ** f,
        "beta": low + (high - low) * stats.beta.ppf(1 - f, 0.6, 0.6),
    }[spacing]
    alpha, sigma = d.noise_level(d.timesteps(steps))
    np.testing.assert_allclose(sigma / alpha, want, rtol=1e-12)
    np.testing.assert_allclose(np.exp(np.interp(d.timesteps(steps), range(1000), np.log(table))), want)


def test_the_lists_of_lcm_and_flow():
    assert Diffusion(SD, spacing="lcm").timesteps(4) == [999, 759, 499, 259]
    assert Diffusion(SD[:10], spacing="lcm").timesteps(3) == [9, 6, 3]
    assert Flow(3.0).timesteps(4) == [1, 0.9, 0.75, 0.5]


def test_the_model_gets_the_callers_labels_in_their_own_type():
    d, seen = Diffusion(SD), []
    for labels in ([900, 20], [900.0, 20.0], [900.5, 20]):
        d.sample(lambda x, t: seen.append(t) or x, (1, 2), sampler="heun", timesteps=labels)
    assert [t.item() for t in seen] == [900, 20, 20] * 2 + [900.5, 20, 20]
    assert [t.dtype.name for t in seen[::3]] == ["int64", "float32", "float32"]


def test_a_pickled_flow_is_the_same():
    copy = pickle.loads(pickle.dumps(Flow(2.5, dtype="float64", clip=1)))
    assert repr(copy) == "Flow(shift=2.5, backend='numpy', dtype='float64', device='cpu', clip=(-1.0, 1.0))"


TABLE = {"beta_schedule": "scaled_linear", "beta_start": 0.00085, "beta_end": 0.012}
KARRAS = TABLE | {"use_karras_sigmas": True}
TRAILING = TABLE | {"timestep_spacing": "trailing"}
FLOW = {"use_flow_sigmas": True, "prediction_type": "flow_prediction", "flow_shift": 3.0}
SDE = {"algorithm_type": "sde-dpmsolver++"}
DIFFUSERS = [
    ("ddpm", "epsilon", "DDPM", TRAILING | {"clip_sample": False}),
    ("ddim", "epsilon", "DDIM", TRAILING | {"clip_sample": False}),
    ("euler", "epsilon", "EulerDiscrete", TRAILING),
    ("euler", "karras", "EulerDiscrete", KARRAS | {"prediction_type": "v_prediction"}),
    ("euler_ancestral", "epsilon", "EulerAncestralDiscrete", TRAILING),
    ("heun", "epsilon", "HeunDiscrete", TRAILING),
    ("dpmpp_2m", "epsilon", "DPMSolverMultistep", TRAILING),
    ("dpmpp_2m", "karras", "DPMSolverMultistep", KARRAS | {"prediction_type": "v_prediction"}),
    ("dpmpp_2m_sde", "epsilon", "DPMSolverMultistep", TRAILING | SDE),
    ("unipc", "epsilon", "UniPCMultistep", TRAILING),
    ("unipc", "karras", "UniPCMultistep", KARRAS | {"prediction_type": "v_prediction"}),
    ("lcm", "lcm", "LCM", TABLE),
    ("euler", "flow", "FlowMatchEulerDiscrete", {"shift": 3.0}),
    ("heun", "flow", "FlowMatchHeunDiscrete", {"shift": 3.0}),
    ("dpmpp_2m", "flow", "DPMSolverMultistep", FLOW),
    ("dpmpp_2m_sde", "flow", "DPMSolverMultistep", FLOW | SDE),
    ("unipc", "flow", "UniPCMultistep", FLOW),
    ("lcm", "flow", "FlowMatchEulerDiscrete", {"shift": 3.0, "stochastic_sampling": True}),
]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # diffusers', from NumPy
@pytest.mark.parametrize("steps", [4, 20])
@pytest.mark.parametrize(("sampler", "name", "kind", "config"), DIFFUSERS)
def test_diffusers_gives_the_same_sample_torch(sampler, name, kind, config, steps, monkeypatch):
    diffusers, torch = pytest.importorskip("diffusers"), pytest.importorskip("torch")
    p = Diffusion(SD, "torch", spacing="lcm") if name == "lcm" else PROCESSES[name]("torch")
    scheduler = getattr(diffusers, f"{kind}Scheduler")(**config)
    scheduler.set_timesteps(steps)
    # diffusers has several grids on flow, so there its levels are handed in.
    labels = scheduler.sigmas.unique().flip(0)[:-1].tolist() if name == "flow" else p.timesteps(steps)
    start, *draws = torch.randn((steps + 1, *SHAPE), generator=torch.Generator().manual_seed(0))
    told = []

    def model(x, t):
        told.append(t)
        return model_of(p)(x, t)

    got = p.sample(model, SHAPE, sampler=sampler, timesteps=labels, x_T=start, noise=torch.stack(draws))
    unused = iter(draws)
    monkeypatch.setattr(torch, "randn", lambda *_, **__: next(unused))
    x = start / (p.noise_level(labels[0])[0] if name != "flow" and "Discrete" in kind else 1)
    for t, label in zip(scheduler.timesteps, told, strict=True):
        seen = x if name == "flow" else scheduler.scale_model_input(x, t)
        x = scheduler.step(model_of(p)(seen, label), t, x).prev_sample
    np.testing.assert_allclose(got, x, rtol=0, atol=1e-5)
