"""Results of the code under mutation, by direct calls. They decide whether a mutant changes anything."""

import itertools
from unittest import mock

import numpy as np

BETAS = np.array([0.03, 0.2, 0.06, 0.31, 0.12, 0.45, 0.09, 0.27, 0.5, 0.15])


def differs(got, want):
    """Beyond rounding: by 1e-4 of the largest entry of a result."""
    return len(got) != len(want) or any(
        a.shape != b.shape
        or not np.allclose(a, b, 0, 1e-4 * np.abs(np.nan_to_num(b)).max(initial=0), equal_nan=True)
        for a, b in zip(got, want, strict=True)
    )


def backend_results():
    from alphabar import Diffusion

    random = np.random.default_rng(5)
    x, output, z = random.standard_normal((3, 6, 8))
    x0 = np.array([[-255, 255, *random.integers(-128, 128, 6) * 2 + 1] for _ in range(6)]) / 255
    t, s, fraction = (
        np.array([0, 1, 4, 9, 9, 6]),
        np.array([-1, 0, -1, 8, 2, 3]),
        random.uniform(0.1, 1, (6, 8)),
    )
    choices = itertools.product(["epsilon", "x0", "v"], ["beta_tilde", "beta", "learned_range", "learned"])
    for i, (prediction, variance) in enumerate(choices):
        d = Diffusion(
            BETAS if prediction == "epsilon" or i % 2 else np.append(BETAS[:-1], 1),
            dtype="float64",
            prediction=prediction,
            variance=variance,
            clip=[None, 1.0, "dynamic"][i % 3],
            clipped_epsilon=["rederived", "kept"][i // 3 % 2],
            final_alpha_bar=["one", "first"][i % 5 == 0],
            decoder=["8bit", "gaussian"][i % 5 == 1],
            decoder_variance=["beta_1", "beta_tilde_2"][i // 2 % 2],
            weighting=["elbo", "min_snr"][i % 4 > 1],
            spacing=["trailing", "leading", "linspace", "quadratic"][i % 4],
        )
        learned = {"fraction": fraction} if variance.startswith("learned") else {}
        yield from (d.betas, d.alpha_bars, d.q_sample(x, t, z), d.q_step(x, t, z), d.v_target(x, t, z))
        yield from (*d.q_posterior(x0, x, t), np.array(d.timesteps(3)), d.prior_term(x0))
        yield from (d.ddpm_step(x, output, t, s, z, **learned), d.ddim_step(x, output, t, s, 0.6, z))
        yield from (d.ddim_inverse_step(x[3:], output[3:], s[3:], t[3:]), d.loss_weight(t[1:]))
        yield from d.vlb_term(x0, x, output, t, **learned)[:, None]
        path = random.standard_normal((11, 2, 3))
        yield from d.path_terms(path, 0.9 * path[1:], BETAS).values()


def sampler_results():
    """Every state of each sampler, on tables with each kind of list and on flow."""
    from alphabar import Diffusion, Flow
    from alphabar.backends.samplers import SAMPLERS, USUAL_ETA

    start, *noise = np.random.default_rng(5).standard_normal((6, 2, 8))
    betas = np.linspace(1e-3, 0.1, 120)
    processes = [
        Diffusion(betas, dtype="float64"),
        Diffusion(np.append(betas, 1), dtype="float64", prediction="v"),
        Diffusion(betas, dtype="float64", prediction="v", spacing="karras", clip=0.5),
        Diffusion(betas, dtype="float64", prediction="x0", spacing="exponential"),
        Diffusion(betas, dtype="float64", spacing="beta"),
        Diffusion(betas, dtype="float64", spacing="lcm", final_alpha_bar="first"),
        Flow(3.0, dtype="float64"),
        Flow(0.5, dtype="float64", prediction="negative_velocity", clip=0.5),
        Flow(dtype="float64", prediction="x0"),
    ]
    for process, sampler in itertools.product(processes, SAMPLERS):
        yield np.array(process.timesteps(5))
        options = {"sampler": sampler, "x_T": start, "noise": noise, "trajectory": True}
        for eta in [1.0, 0.6] if sampler in USUAL_ETA else [None]:
            yield from process.sample(lambda x, t: np.sin(x + t[:, None] / 50), (2, 8), 5, eta, **options)


def scheduler_results(name):
    """Every setting that the spec covers. The Laplace schedule is not among them."""
    import diffusers
    import torch

    x, output, extra = torch.randn((3, 2, 2, 4, 4), generator=torch.Generator().manual_seed(5))
    kind, ddpm = getattr(diffusers, name), name == "DDPMScheduler"
    for schedule, rescaled in itertools.product(
        ["linear", "scaled_linear", "squaredcos_cap_v2", *["sigmoid"] * ddpm], [False, True]
    ):
        yield kind(beta_schedule=schedule, rescale_betas_zero_snr=rescaled).betas.numpy()[:900]
    variances = (
        ["fixed_small", "fixed_small_log", "fixed_large", "learned", "learned_range"] if ddpm else [None] * 4
    )
    for i, (prediction, variance) in enumerate(
        itertools.product(["epsilon", "sample", "v_prediction"], variances)
    ):
        own = {"variance_type": variance} if ddpm else {"set_alpha_to_one": i % 2 == 0}
        spacing = ["leading", "trailing", "linspace"][i % 3]
        scheduler = kind(
            10, trained_betas=BETAS, prediction_type=prediction, timestep_spacing=spacing, steps_offset=i % 2,
            clip_sample=i % 4 < 2, thresholding=i % 4 == 3, sample_max_value=2.0, **own,
        )  # fmt: skip
        yield from (
            method(x, output, torch.tensor([0, 7])).numpy()
            for method in (scheduler.add_noise, scheduler.get_velocity)
        )
        for count in (9, 5, 3):
            scheduler.set_timesteps(count)
            yield scheduler.timesteps.numpy()
            for t in scheduler.timesteps:
                given = torch.cat([output, extra.sigmoid()], 1) if "learned" in str(variance) else output
                options = {} if ddpm else {"eta": 0.6, "use_clipped_model_output": i % 3 == 0}
                results = []
                for noise in (extra, -extra):
                    with mock.patch.object(torch, "randn", return_value=noise):
                        results.append(scheduler.step(given, t, x, **options).prev_sample.numpy())
                # The step's mean and spread: noise that it draws itself is as good with either sign.
                yield from (results[0] + results[1], abs(results[0] - results[1]))


def loop_results(subject, signs=(1, 1)):
    """Every input of the model and the sample, in a pipeline's loop at one of the subject's step counts.

    `signs` are those of the noise of the first step, and of the later ones.
    """
    import torch

    draws, states = torch.Generator().manual_seed(5), []

    def model(x, t):
        states.append(x.numpy().copy())
        return torch.sin(2 * x + t / 50)

    def draw(shape=None, *_, size=None, randn=torch.randn, **__):
        return randn(size or shape, generator=draws) * (signs[len(states) > 1] if states else 1)

    with mock.patch.object(torch, "randn", draw):
        sample = subject("float32", "cpu").sample(model, (2, 3, 4, 4), subject.step_counts[0])
    return [np.array(each, float) for each in (*states, sample.numpy())]
