import numpy as np
import pytest

from alphabar.backends import DTYPES, Diffusion, schedules, to_numpy

from . import textbook
from .textbook import SCHEDULES, assert_within, floats, levels, mp, pairs

BASIS = np.eye(3)


def weights_of(backend, d, t, s, compiled):
    """Each step's weights of x_t, the output and the noise, read off basis inputs."""

    def steps(x, output, z, t, s):
        return d.ddpm_step(x, output, t, s, z), d.ddim_step(x, output, t, s, 0.5, z)

    with backend.scope(d.dtype):
        data = [backend.asarray(np.tile(row, (len(t), 1)), d.dtype) for row in BASIS]
        run = backend.compile(steps) if compiled else steps
        return run(*data, backend.asarray(t, "int"), backend.asarray(s, "int"))


def assert_weights(got, betas, prediction, t, s, dtype):
    a = levels(betas)
    for found, step in zip(got, (textbook.ddpm, textbook.ddim), strict=True):
        want = [[step(prediction, a[i], a[j], *row) for row in BASIS] for i, j in zip(t, s, strict=True)]
        want = np.array(want, dtype=np.float64)
        # float64 has no wider table: log ᾱ is a sum of rounded logarithms, each as large as 7.
        assert_within(found, np.where(abs(want) < 1e-100, 0, want), 32 if dtype == "float64" else 8, dtype)
        assert to_numpy(found).dtype.name == dtype


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("prediction", ["epsilon", "x0", "v"])
@pytest.mark.parametrize("name", SCHEDULES)
def test_every_weight_of_a_step_is_accurate(backend, name, prediction, dtype):
    betas = SCHEDULES[name][:-1] if (name, prediction) == ("zero_snr", "epsilon") else SCHEDULES[name]
    t, s = (np.resize(steps, 48) for steps in pairs(len(betas)))  # one shape, so JAX compiles once
    got = weights_of(backend, Diffusion(betas, backend.name, dtype, prediction=prediction), t, s, False)
    assert_weights(got, betas, prediction, t, s, dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_weights_are_accurate_when_the_steps_are_traced(framework, dtype):
    betas = np.concatenate([SCHEDULES["uneven"], SCHEDULES["zero_snr"]])
    t, s = pairs(len(betas))
    got = weights_of(framework, Diffusion(betas, framework.name, dtype, prediction="v"), t, s, True)
    assert_weights(got, betas, "v", t, s, dtype)


def test_a_long_schedule_is_accurate_after_alpha_bar_has_underflowed(backend):
    betas, t = schedules.linear(100_000), np.array([99_999, 99_999, 50_000])
    s = t - [1, 7, 100]
    got = weights_of(backend, Diffusion(betas, backend.name), t, s, backend.uses_xla)
    assert_weights(got, betas, "epsilon", t, s, "float32")


@pytest.mark.parametrize("compiled", [False, True])
def test_eq_7_is_rounded_once_at_every_step(backend, compiled):
    d, a = Diffusion(SCHEDULES["linear"], backend.name), levels(SCHEDULES["linear"])
    x0, x_t = (backend.asarray(np.tile(row, (1000, 1)), "float32") for row in np.eye(2))
    run = backend.compile(d.q_posterior) if compiled else d.q_posterior
    got = np.hstack([floats(part) for part in run(x0, x_t, backend.asarray(np.arange(1000), "int"))])
    assert_within(got, [textbook.posterior(a[t], a[t - 1]) for t in range(1000)], 1.01, "float32")


@pytest.mark.parametrize("shape", [(3,), (3, 3), (3, 1, 2, 3, 3)])
def test_forward_operations_take_a_step_for_each_row_at_any_rank(backend, random, shape):
    d, t = Diffusion(SCHEDULES["uneven"], backend.name, "float64"), [7, 0, 3]
    x, z = random.normal(size=(2, *shape))
    a, beta = (table[t].reshape(-1, *[1] * (len(shape) - 1)) for table in (d.alpha_bars, d.betas))
    np.testing.assert_allclose(floats(d.q_sample(x, t, z)), a**0.5 * x + (1 - a) ** 0.5 * z)
    np.testing.assert_allclose(floats(d.v_target(x, t, z)), a**0.5 * z - (1 - a) ** 0.5 * x)
    np.testing.assert_allclose(floats(d.q_step(x, t, z)), (1 - beta) ** 0.5 * x + beta**0.5 * z)


@pytest.mark.parametrize("source", ["epsilon", "x0", "v"])
def test_predictions_convert_into_each_other(random, source):
    d, t = Diffusion(SCHEDULES["linear"], dtype="float64", prediction=source), [0, 400, 999]
    x0, epsilon = random.normal(size=(2, 3, 4))
    truth = {"x0": x0, "epsilon": epsilon, "v": d.v_target(x0, t, epsilon)}
    for target, want in truth.items():
        np.testing.assert_allclose(d.convert(d.q_sample(x0, t, epsilon), truth[source], t, target), want)


@pytest.mark.parametrize(
    ("variance", "fraction", "want"),
    [
        ("beta", None, lambda beta, tilde: beta),
        ("learned_range", 0.25, lambda beta, tilde: beta**0.25 * tilde**0.75),
        ("learned", 0.25, lambda beta, tilde: 0.25),
    ],
)
def test_each_variance_scales_the_noise_except_on_clean_data(backend, variance, fraction, want):
    d, a = Diffusion(SCHEDULES["linear"], backend.name, variance=variance), levels(SCHEDULES["linear"])
    zero = np.zeros((2, 1))
    got = d.ddpm_step(zero, zero, [30, 30], [2, -1], zero + 1, fraction)
    sigma = mp.sqrt(want(1 - a[30] / a[2], textbook.posterior(a[30], a[2])[2]))
    assert_within(got, [[sigma], [0]], 4, "float32")


def dynamic(x0):
    bound = np.clip(np.quantile(abs(x0), 0.7, axis=1, keepdims=True), 1, 4)
    return np.clip(x0, -bound, bound) / bound


@pytest.mark.parametrize("kept", [False, True])
@pytest.mark.parametrize(
    ("clip", "limit"), [((-0.5, 1), lambda x0: np.clip(x0, -0.5, 1)), ("dynamic", dynamic)]
)
def test_clipping_in_every_step(backend, random, clip, limit, kept):
    options = {"clip": clip, "clipped_epsilon": "kept" if kept else "rederived", "dynamic_quantile": 0.7}
    d = Diffusion(SCHEDULES["linear"], backend.name, "float64", dynamic_max=4, **options)
    t, s = np.array([20, 400, 900]), np.array([5, 380, 100])
    x, epsilon = random.normal(size=(2, 3, 6)) * [[0.3], [1], [1]]

    def ddim(start, end):
        a, b = d.alpha_bars[start, None], d.alpha_bars[end, None]
        x0 = limit((x - (1 - a) ** 0.5 * epsilon) / a**0.5)
        return x0, b**0.5 * x0 + (1 - b) ** 0.5 * (epsilon if kept else (x - a**0.5 * x0) / (1 - a) ** 0.5)

    np.testing.assert_allclose(floats(d.ddim_step(x, epsilon, t, s)), ddim(t, s)[1])
    np.testing.assert_allclose(floats(d.ddim_inverse_step(x, epsilon, s, t)), ddim(s, t)[1])
    mean = d.q_posterior(ddim(t, s)[0], x, t)[0]
    np.testing.assert_allclose(floats(d.ddpm_step(x, epsilon, t, noise=0 * x)), floats(mean))


@pytest.mark.parametrize("prediction", ["epsilon", "v"])
def test_the_inverse_step_follows_the_forward_process(random, prediction):
    d = Diffusion(SCHEDULES["linear"], dtype="float64", prediction=prediction)
    x0, epsilon = random.normal(size=(2, 2, 4))
    output = epsilon if prediction == "epsilon" else d.v_target(x0, 30, epsilon)
    want = d.q_sample(x0, 700, epsilon)
    np.testing.assert_allclose(d.ddim_inverse_step(d.q_sample(x0, 30, epsilon), output, 30, 700), want)
    np.testing.assert_allclose(d.ddim_inverse_step(x0, epsilon, -1, 700), want)


def test_ddim_can_end_on_the_first_table_entry(random):
    d = Diffusion(SCHEDULES["linear"], dtype="float64", final_alpha_bar="first")
    x, epsilon, z = random.normal(size=(3, 2, 4))
    np.testing.assert_array_equal(
        d.ddim_step(x, epsilon, 9, -1, 0.5, z), d.ddim_step(x, epsilon, 9, 0, 0.5, z)
    )
    np.testing.assert_allclose(d.ddim_step(x, epsilon, 0), x)


def gradient(framework, function, x):
    """Of the sum of the result."""
    if framework.name == "jax":
        import jax

        return jax.grad(lambda x: function(x).sum())(x)
    if framework.name == "torch":
        function(x.requires_grad_()).sum().backward()
        return x.grad
    import tensorflow as tf

    with tf.GradientTape() as tape:
        tape.watch(x)
        result = function(x)
    return tape.gradient(result, x)


def test_gradients_are_the_analytic_weights(framework):
    d, a = Diffusion(SCHEDULES["linear"], framework.name), levels(SCHEDULES["linear"])
    one, t, s = framework.asarray(np.ones((2, 1)), "float32"), [5, 900], [-1, 850]
    for i in range(3):

        def step(x, i=i):
            x_t, output, z = (x if j == i else one for j in range(3))
            return d.ddpm_step(x_t, output, t, s, z)

        want = [[textbook.ddpm("epsilon", a[p], a[q], *BASIS[i])] for p, q in zip(t, s, strict=True)]
        assert_within(gradient(framework, step, one + 0), want, 2, "float32")


def test_gradients_of_the_elbo_terms_match_differences(framework):
    d = Diffusion(SCHEDULES["linear"], framework.name, "float64", prediction="x0", variance="learned_range")
    x0, t = np.array([[1.0], [0.2], [0.2], [0.2], [-1], [0.2]]), [0, 0, 0, 0, 0, 50]
    output = x0 + np.array([[0.3], [0.001], [0.03], [-0.9], [0.5], [0.1]])

    def term(output):
        return d.vlb_term(x0, x0, output, t, 0.5)

    with framework.scope("float64"):
        got = gradient(framework, term, framework.asarray(output, "float64"))
    want = (floats(term(output + 1e-7)) - floats(term(output - 1e-7))) / 2e-7
    np.testing.assert_allclose(floats(got)[:, 0], want, rtol=1e-6, atol=1e-12)


def test_torch_vmap_sees_a_different_step_in_each_call():
    torch = pytest.importorskip("torch")
    d, x, t = Diffusion(SCHEDULES["linear"], "torch"), torch.ones(3, 1, 2), torch.tensor([0, 40, 999])
    torch.testing.assert_close(torch.func.vmap(d.q_sample)(x, t, x), d.q_sample(x, t, x))


def test_tensorflow_traces_a_batch_of_unknown_size():
    tf = pytest.importorskip("tensorflow")
    d, x, t = (
        Diffusion(SCHEDULES["linear"], "tensorflow", clip="dynamic"),
        tf.ones((3, 2)),
        tf.constant([0, 4, 9]),
    )

    def both(x, t):
        return d.ddpm_step(x, x, t, noise=x)[:, 0] + d.vlb_term(x, x, x, t)

    traced = tf.function(both, [tf.TensorSpec((None, 2)), tf.TensorSpec((None,), tf.int32)], autograph=False)
    np.testing.assert_allclose(traced(x, t), both(x, t), rtol=1e-5)


def test_jax_compiles_a_step_once_for_all_schedules(caplog):
    jax = pytest.importorskip("jax")
    x = jax.numpy.ones((3, 7, 11))
    with jax.log_compiles():
        for total in (20, 30):
            Diffusion(np.full(total, 0.1), "jax", clip=1.0).ddpm_step(x, x, 5, noise=x)
    assert caplog.text.count("Finished XLA compilation") == 1


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_torch_traces_every_operation_into_one_graph():
    torch = pytest.importorskip("torch")
    d = Diffusion(np.full(3, 0.1), "torch", clip=1.0)

    def operations(x, t, path):
        steps = d.ddpm_step(x, x, t, noise=x), d.ddim_step(x, x, t), d.ddim_inverse_step(x, x, t - 1, t)
        terms = d.prior_term(x), d.vlb_term(x, x, x, t), d.path_terms(path, path[1:], path[1:, 0, 0])
        return d.q_sample(x, t, x), d.q_posterior(x, x, t), d.convert(x, x, t, "v"), steps, terms

    arguments = torch.rand(2, 5), torch.tensor([0, 2]), torch.rand(4, 2, 5) + 0.1
    traced = torch.compile(operations, fullgraph=True, backend="eager")
    torch.testing.assert_close(traced(*arguments), operations(*arguments), rtol=1e-4, atol=1e-5)
