import numpy as np
import pytest
from scipy import stats

from alphabar.backends import DTYPES, Diffusion, get_backend, noise, threefry, to_numpy
from alphabar.backends.threefry import signed

from .textbook import floats, mp, roundoff

KNOWN_ANSWERS = [  # Random123's: counter, key, result
    "00000000 00000000 00000000 00000000 6b200159 99ba4efe",
    "ffffffff ffffffff ffffffff ffffffff 1cb996fc bb002be7",
    "243f6a88 85a308d3 13198a2e 03707344 c4923a9c 483df7a0",
]
generate = threefry.generator(threefry.Primitives())
normals = Diffusion([0.5], dtype="float64").normals


@pytest.mark.parametrize("line", KNOWN_ANSWERS)
def test_threefry_gives_its_published_values(line):
    c0, c1, k0, k1, *want = (signed(int(word, 16)) for word in line.split())
    assert list(generate(k0, k1, c0, c1)) == want


def by_the_spec(seed, draw, row, size, j):
    """z and r of NOISE-2 to NOISE-4."""
    key, (side, block) = generate(signed(seed), signed(seed >> 32), 0, 0), divmod(j, (size + 1) // 2)
    w0, w1 = (word % 2**32 for word in generate(key[0], signed(key[1] + draw), block, signed(row)))
    r = mp.sqrt(-2 * mp.log(mp.mpf((w0 >> 8) | 1) / 2**24))
    return float(r * (mp.cospi, mp.sinpi)[side](mp.mpf(w1 >> 8) / 2**23)), float(r)


def test_the_examples_in_the_spec():
    want = [0.094899016224582305, 0.40294896717447095, 0.22807854772883086]
    assert normals((1, 5), 0, 0)[0, [0, 2, 3]] == pytest.approx(want, rel=1e-15)
    assert normals((1, 5), 0, 1000, first_row=7)[0, 4] == pytest.approx(-0.095194214119655674, rel=1e-15)
    last = normals((1, 3072), 2**64 - 1, 2**32 - 1, 2**32 - 1)[0, -1]
    assert last == pytest.approx(-0.17271471058069148, rel=1e-15)


@pytest.mark.parametrize("dtype", DTYPES)
def test_normals_follow_the_spec(backend, dtype):
    seed, draw, first = 2**63 + 12345, 2**32 - 2, 2**31 - 1
    got = Diffusion([0.5], backend.name, dtype).normals((3, 7, 21), seed, draw, first)
    want = np.array([[by_the_spec(seed, draw, first + row, 147, j) for j in range(147)] for row in range(3)])
    assert to_numpy(got).dtype.name == dtype
    assert (abs(floats(got).reshape(3, -1) - want[..., 0]) <= 8 * roundoff(dtype) * want[..., 1]).all()


@pytest.mark.parametrize("dtype", ["float32", pytest.param("float64", marks=pytest.mark.slow)])
@pytest.mark.parametrize("shape", [(1, 1), (70_001, 3), (3, 100_001)])
def test_numba_draws_the_same_stream_across_tiles_and_threads_numpy(shape, dtype):
    pytest.importorskip("numba")
    start = Diffusion([0.5], dtype=dtype).sample(
        lambda x, t: x, shape, seed=3, compile=True, trajectory=True
    )[0]
    np.testing.assert_allclose(start, normals(shape, 3, 0), rtol=8 * roundoff(dtype), atol=0)


def test_the_gpu_form_of_the_stream_is_the_same_on_torch(monkeypatch):
    pytest.importorskip("torch")
    backend = get_backend("torch")
    monkeypatch.setattr(backend, "device", "gpu")  # which picks the formula; the arrays stay on the host
    words = backend.argument(noise.Source.of(9, 4, 3).words([17]))
    got = noise.stream(backend, "float64", (3, 5), (3, 5))(words)
    np.testing.assert_allclose(got, normals((3, 5), 9, 17, 4), rtol=1e-14)


def test_a_row_does_not_depend_on_its_batch():
    np.testing.assert_array_equal(normals((9, 2, 5), 1, 4)[6:8], normals((2, 10), 1, 4, 6).reshape(2, 2, 5))


def test_moments_and_tails():
    z = normals((1000, 2000), 0, 0).ravel()
    for power, mean, variance in [(1, 0, 1), (2, 1, 2), (3, 0, 15), (4, 3, 96)]:
        assert abs(np.mean(z**power) - mean) < 4 * np.sqrt(variance / z.size)
    for edge in (2, 3, 4):
        for count in ((z > edge).sum(), (z < -edge).sum()):
            assert stats.binomtest(int(count), z.size, stats.norm.sf(edge)).pvalue > 1e-4
    assert stats.kstest(z, "norm").pvalue > 1e-3


def test_independence_across_elements_sides_rows_draws_and_seeds():
    shape = (400, 1000)
    z = normals(shape, 0, 0)
    others = [np.roll(z, 1, 1), normals(shape, 0, 0, 1), normals(shape, 0, 1), normals(shape, 1, 0)]
    pairs = [(z, other) for other in others] + [
        (z[:, :500], z[:, 500:]),
        (others[2], normals(shape, 2**32, 0)),
    ]
    for a, b in pairs:
        for power in (1, 2):  # a shared radius would show only in the squares
            assert abs(np.corrcoef(a.ravel() ** power, b.ravel() ** power)[0, 1]) < 4 / np.sqrt(a.size)
